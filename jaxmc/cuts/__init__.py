"""Network reliability: how likely random failures of edges are to cut a graph."""
