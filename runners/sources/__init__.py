"""Whole C files: the one that is loaded, the one that is shown, and exports."""
