"""The multicanonical engine: one Metropolis step, Wang-Landau weights, and estimates."""
