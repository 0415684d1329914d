"""Measurements within the levels, and the averages that are made of them."""
