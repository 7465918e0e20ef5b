// The kernels that scenarios can launch. After a change, run kernels/regenerate.sh and commit builtin.ptx.
//
// Each reads the device's clock, because events around a kernel also count its wait for a multiprocessor.
// Each ends with the same two parameters, which are null in a pass that isn't instrumented.

using u64 = unsigned long long;

struct Stamp {
    u64 start, end;
};

__device__ inline u64 device_clock() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Fills `stamps[run]`; a node of a CUDA graph runs many times with the same parameters. Blocks are dispatched in order,
// so the first one's start is the kernel's. `blocks_done` starts at zero, and is null for one block that runs once.
// This lengthens every block, so it is kept to one trip to memory.
__device__ inline void report(u64 start, Stamp *stamps, u64 *blocks_done) {
    if (!stamps) return;
    __syncthreads();
    if (threadIdx.x | threadIdx.y | threadIdx.z) return;
    u64 blocks = (u64)gridDim.x * gridDim.y * gridDim.z;
    u64 done = blocks_done ? atomicAdd(blocks_done, 1ull) : 0;
    u64 run = done < blocks ? 0 : done / blocks;
    if (!(blockIdx.x | blockIdx.y | blockIdx.z)) stamps[run].start = start;
    if (done + 1 == (run + 1) * blocks) stamps[run].end = device_clock();
}

// The bounds keep registers from limiting how many blocks fit on a multiprocessor.
#define KERNEL(name, ...) \
    extern "C" __global__ void __launch_bounds__(1024, 2) name(__VA_ARGS__, Stamp *stamps, u64 *blocks_done)
#define EACH_ELEMENT(i, count) \
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += gridDim.x * (u64)blockDim.x)

__device__ inline void add_from_warp(float *result, float sum) {
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 || sum == 0) return;
    atomicAdd(result, sum);
    // Additions to host memory queue up, and without this the kernel would report an end long before they land.
    __threadfence_system();
}

KERNEL(spin, u64 nanos) {
    u64 start = device_clock();
    while (device_clock() - start < nanos) {}
    report(start, stamps, blocks_done);
}

KERNEL(fill, float *buffer, float value, u64 count) {
    u64 start = device_clock();
    EACH_ELEMENT(i, count) buffer[i] = value;
    report(start, stamps, blocks_done);
}

KERNEL(saxpy, float a, const float *x, float *y, u64 count) {
    u64 start = device_clock();
    EACH_ELEMENT(i, count) y[i] += a * x[i];
    report(start, stamps, blocks_done);
}

// The mean of an element's four neighbours. At an edge, the element stands in for the missing one.
KERNEL(stencil, const float *from, float *to, u64 columns, u64 count) {
    u64 start = device_clock();
    EACH_ELEMENT(i, count) {
        u64 column = i % columns;
        float across = from[column ? i - 1 : i] + from[column + 1 < columns ? i + 1 : i];
        float down = from[i >= columns ? i - columns : i] + from[i + columns < count ? i + columns : i];
        to[i] = 0.25f * (across + down);
    }
    report(start, stamps, blocks_done);
}

KERNEL(reduce, const float *from, float *result, u64 count) {
    u64 start = device_clock();
    float sum = 0;
    EACH_ELEMENT(i, count) sum += from[i];
    add_from_warp(result, sum);
    report(start, stamps, blocks_done);
}

KERNEL(compare, const float *a, const float *b, float *result, u64 count) {
    u64 start = device_clock();
    float differing = 0;
    EACH_ELEMENT(i, count) differing += a[i] != b[i];
    add_from_warp(result, differing);
    report(start, stamps, blocks_done);
}
