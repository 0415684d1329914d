"""Running a one-chain JAX function, loops included, as one CUDA kernel over all chains."""
