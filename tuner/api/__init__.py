"""The public functions that query, load, queue and exchange results."""
