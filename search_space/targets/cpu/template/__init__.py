"""The schedules that a search tries on a CPU."""
