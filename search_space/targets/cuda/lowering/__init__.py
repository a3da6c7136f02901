"""What a GPU adds to lowering: threads, shared memory and fragments."""
