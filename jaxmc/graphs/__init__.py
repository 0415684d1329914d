"""Graphs: the type, conversions, named families, files and structure. No JAX."""
