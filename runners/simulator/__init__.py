"""A systolic array in software: its command stream, what that computes, and how long it takes."""
