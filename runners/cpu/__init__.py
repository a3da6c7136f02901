"""Building, calling and timing kernels on this machine's processor."""
