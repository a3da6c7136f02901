"""Predicts how fast a schedule is: an analytic estimate, corrected by a learned ranker."""
