"""What the options of commands and functions mean."""
