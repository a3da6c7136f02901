"""The reference that every candidate is held against. It shares no code with lowering."""
