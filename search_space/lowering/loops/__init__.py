"""Opening loops, and what is touched inside them."""
