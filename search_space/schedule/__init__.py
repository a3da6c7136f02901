"""The schedule: an immutable value, with its rewrites and layouts."""
