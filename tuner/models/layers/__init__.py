"""A product and the nodes that follow it, written in the notation."""
