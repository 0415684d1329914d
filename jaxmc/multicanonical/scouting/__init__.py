"""The second road: scouts that look for missed modes, and roads that lead to them."""
