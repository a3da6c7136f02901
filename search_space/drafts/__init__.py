"""Schedules that users write, one checked step at a time."""
