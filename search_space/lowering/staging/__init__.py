"""Stages' buffers, the copies that fill them, and the calls that use them."""
