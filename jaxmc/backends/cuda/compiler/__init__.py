"""A compiler from StableHLO to the CUDA source of one kernel. It knows nothing of any model.

A chain runs on one thread, or on a block of threads that share its array operations. In a block,
scalars and control flow are *uniform*: every thread computes them, and gets the same values.

The stages are `lowering` (JAX to the `ir`), `translation` (the `ir` to a `program` of loops over
buffers), `memory` (where each buffer lives), `barriers`, and `source`.
"""
