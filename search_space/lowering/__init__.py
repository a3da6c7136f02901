"""The one lowering: a schedule's plans to the loop IR that every emitter prints."""
