"""What a search decides: which candidates to try, how they rank, and when to stop."""
