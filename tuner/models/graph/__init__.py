"""A model's file, its nodes and its constants."""
