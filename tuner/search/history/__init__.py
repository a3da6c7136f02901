"""What stored trials give a search: a trained model, similar winners, and predictions."""
