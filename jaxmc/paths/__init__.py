"""Counting simple paths: `count_paths`, its methods, and what they need to know of a graph."""
