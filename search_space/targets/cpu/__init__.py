"""Processors with vector instructions."""
