// What generated source needs from its target, on a GPU. `host.h` is the same for emulation.

#define DEVICE __device__ __forceinline__
#define KERNEL(block_size) extern "C" __global__ void __launch_bounds__(block_size)

// The iterations of a loop, shared by the THREADS threads of a chain. The trip count is constant.
#define PARALLEL_FOR(i, extent)                                             \
  for (int first = 0, i = threadIdx.x % THREADS; first < extent; first += THREADS, i += THREADS) \
    if (extent % THREADS == 0 || i < extent)

#include "scalars.cuh"

// An array of which each thread holds the element of its own iteration.
template <class T, int size> using Distributed = Register<T>;

extern __shared__ __align__(16) int8 shared_memory[];
