// What generated source needs from its target, on a CPU: an emulation of `device.cuh`.
//
// With SERIAL, one host thread runs all the iterations of a chain's parallel loops. With FORWARD,
// REVERSE or SHUFFLED, every CUDA thread is a coroutine that runs from one barrier to the next, in
// that order, so a missing barrier changes the result.

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>

#include "xla/ffi/api/c_api.h"

enum ThreadOrder { SERIAL, FORWARD, REVERSE, SHUFFLED };

struct Dimensions { unsigned x; };
static thread_local Dimensions threadIdx, blockIdx, blockDim;
static thread_local signed char *shared_memory;
static thread_local ucontext_t scheduler, *coroutines;

#define DEVICE inline __attribute__((always_inline))
#define KERNEL(block_size) static void
#define PARALLEL_FOR(i, extent)                                               \
  for (int i = THREAD_ORDER == SERIAL ? 0 : threadIdx.x % THREADS; i < extent; \
       i += THREAD_ORDER == SERIAL ? 1 : THREADS)

DEVICE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
DEVICE int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
template <class T> DEVICE void atomicAdd(T *total, T x) { __atomic_fetch_add(total, x, __ATOMIC_RELAXED); }
DEVICE void __syncthreads() {
  if (THREAD_ORDER != SERIAL) swapcontext(&coroutines[threadIdx.x], &scheduler);
}

#include "scalars.cuh"

// A coroutine holds one element, as a CUDA thread does. With SERIAL, one host thread holds all.
template <class T, int size>
using Distributed = std::conditional_t<THREAD_ORDER == SERIAL, T[size], Register<T>>;

namespace emulator {

constexpr size_t STACK_BYTES = 1 << 20;
constexpr int POISON = 0x7B;  // fills shared memory, so that reading it too early shows

static thread_local void **buffers;
static thread_local unsigned running_count;

// Calls the kernel with one buffer for each of its parameters.
template <class... Parameters> void call_kernel(void (*kernel)(Parameters...)) {
  struct Call {
    Call(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }
  };
  void **next = buffers;
  Call{kernel, static_cast<Parameters>(*next++)...};  // braces evaluate from left to right
}

template <auto kernel> void run_coroutine() {
  call_kernel(kernel);
  running_count--;
}

template <auto kernel> void run_block(unsigned threads_per_chain, char *stacks) {
  const unsigned count = blockDim.x;
  if (THREAD_ORDER == SERIAL) {
    for (threadIdx.x = 0; threadIdx.x < count; threadIdx.x += threads_per_chain) call_kernel(kernel);
    return;
  }
  unsigned order[1024];
  for (unsigned thread = 0; thread < count; thread++) {
    order[thread] = THREAD_ORDER == REVERSE ? count - 1 - thread : thread;
    getcontext(&coroutines[thread]);
    coroutines[thread].uc_stack.ss_sp = stacks + thread * STACK_BYTES;
    coroutines[thread].uc_stack.ss_size = STACK_BYTES;
    coroutines[thread].uc_link = &scheduler;
    makecontext(&coroutines[thread], run_coroutine<kernel>, 0);
  }
  unsigned seed = blockIdx.x;
  for (running_count = count; running_count;) {
    if (running_count != count) abort();  // some threads wait at a barrier that others skipped
    for (unsigned turn = 0; turn < count; turn++) {
      const unsigned chosen = THREAD_ORDER == SHUFFLED ? turn + rand_r(&seed) % (count - turn) : turn;
      threadIdx.x = order[chosen];
      order[chosen] = order[turn];
      order[turn] = threadIdx.x;
      swapcontext(&scheduler, &coroutines[threadIdx.x]);
    }
  }
}

// A launch, whose blocks the host's threads take one after another.
struct Grid {
  struct Shape { int64 block_count, block_size, threads_per_chain, shared_bytes, worker_count; } shape;
  void **buffers;
  int64 next_block;
};

template <auto kernel> void *run_blocks(void *argument) {
  Grid *grid = (Grid *)argument;
  const Grid::Shape shape = grid->shape;
  buffers = grid->buffers;
  shared_memory = new int8[shape.shared_bytes];
  coroutines = new ucontext_t[shape.block_size];
  char *stacks = new char[THREAD_ORDER == SERIAL ? 0 : shape.block_size * STACK_BYTES];
  blockDim.x = shape.block_size;
  while ((blockIdx.x = __atomic_fetch_add(&grid->next_block, 1, __ATOMIC_RELAXED)) < shape.block_count) {
    memset(shared_memory, POISON, shape.shared_bytes);
    run_block<kernel>(shape.threads_per_chain, stacks);
  }
  delete[] stacks;
  delete[] coroutines;
  delete[] shared_memory;
  return 0;
}

// The handler of an XLA custom call. Its one attribute is the `Grid::Shape`.
template <auto kernel> XLA_FFI_Error *launch_kernel(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, 0, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return 0;
  }
  const XLA_FFI_Array *attribute = (XLA_FFI_Array *)frame->attrs.attrs[0];
  Grid grid = {*(Grid::Shape *)attribute->data, new void *[frame->args.size + frame->rets.size], 0};
  void **next = grid.buffers;
  for (int64 k = 0; k < frame->args.size; k++) *next++ = ((XLA_FFI_Buffer *)frame->args.args[k])->data;
  for (int64 k = 0; k < frame->rets.size; k++) *next++ = ((XLA_FFI_Buffer *)frame->rets.rets[k])->data;

  pthread_t *workers = new pthread_t[grid.shape.worker_count];
  int started = 0;
  while (started + 1 < grid.shape.worker_count && !pthread_create(&workers[started], 0, run_blocks<kernel>, &grid))
    started++;
  run_blocks<kernel>(&grid);
  while (started) pthread_join(workers[--started], 0);
  delete[] workers;
  delete[] grid.buffers;
  return 0;
}

}  // namespace emulator
