"""A running job: its workers, its lease and its search loop."""
