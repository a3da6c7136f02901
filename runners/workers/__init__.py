"""Workers, which measure candidates, and the fleets that hold them."""
