"""The C emitter."""
