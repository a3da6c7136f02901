"""Results as JSON Lines, to move them between databases."""
