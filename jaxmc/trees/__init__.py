"""Uniform spanning trees: a file for each sampler, and the batch that they return."""
