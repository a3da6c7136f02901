"""Boosted trees that correct the analytic estimate by measured trials."""
