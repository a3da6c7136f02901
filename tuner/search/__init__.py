"""The search: candidates from a template, ranked, measured and raced."""
