// What the vision kernels share: types, tiles, and FP32 or FP16 values.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef u64 Address;

// The threads of a block, in the kernels that have one for each pixel.
enum { TILE_WIDTH = 32, TILE_HEIGHT = 8 };

__device__ int clamp(int value, int least, int most) { return min(max(value, least), most); }

__device__ float load(const void* values, int is_half, size_t index) {
    if (!is_half) return __ldg(static_cast<const float*>(values) + index);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(__ldg(static_cast<const u16*>(values) + index)));
    return value;
}

__device__ void store(void* values, int is_half, size_t index, float value) {
    if (is_half) {
        u16 bits;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        static_cast<u16*>(values)[index] = bits;
    } else {
        static_cast<float*>(values)[index] = value;
    }
}
