"""Instructions and routines: their records, their memories, and matching them to statements."""
