"""A stream of commands: what it computes, and how long it takes."""
