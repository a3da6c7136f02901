"""What the kinds of target share of their templates, which make schedules from choices."""
