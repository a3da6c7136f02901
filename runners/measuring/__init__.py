"""Building, checking and timing kernels, in a sandbox."""
