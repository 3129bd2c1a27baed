// The kernel that looks for NaN in an output. After a change, run `cargo xtask ptx`.
//
// src/gpu/nan.rs mirrors its struct, and has its twin. It is compiled without CUDA's headers, for
// sm_52 and later.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct Scan {
    const void* values;
    u64 length;  // Of a row.
    u32* flags;  // One for each row. They are host memory, and are written only for a NaN.
    u32 is_16_bit;
    u32 infinity;  // Its bits. A greater magnitude is a NaN.
};

// blockIdx.x is the row.
extern "C" __global__ void find_nan(const Scan job) {
    const u64 start = blockIdx.x * job.length, stride = u64(gridDim.y) * blockDim.x;
    u32 largest = 0;
    for (u64 index = u64(blockIdx.y) * blockDim.x + threadIdx.x; index < job.length;
         index += stride) {
        const u32 magnitude =
            job.is_16_bit ? static_cast<const u16*>(job.values)[start + index] & 0x7fffu
                          : static_cast<const u32*>(job.values)[start + index] & 0x7fffffffu;
        largest = max(largest, magnitude);
    }
    if (__syncthreads_or(largest > job.infinity) && threadIdx.x == 0) job.flags[blockIdx.x] = 1;
}
