"""Estimates from a schedule's value alone, and the features that they give."""
