// The kernel that draws over a frame. After a change, run `cargo xtask ptx`.
//
// src/vision/overlay/canvas.rs mirrors its structs, and twin.rs beside it has its twin.

#include "frames.h"

enum Kind { FILL, LINE, BITMAP };

struct Shape {
    int kind;
    u32 rgba;
    // It lies within these pixels, less the right and the bottom.
    int left, top, right, bottom;
    // A line's ends and radius. For a bitmap, the scale and then the shift from the frame to it.
    float values[5];
    // A bitmap has a byte of coverage for each of its pixels.
    int start, width, height;
};

struct Draw {
    Picture frame;
    const Shape* shapes;
    const u8* bitmaps;
    u8* picture;
    int count, width, height, is_nv12;
    // From RGB to Y, U and V, with 16 bits of fraction.
    int to_yuv[3][3];
};

// From 0 to 255.
__device__ u32 coverage(const Draw& job, const Shape& shape, int column, int row) {
    if (column < shape.left || column >= shape.right || row < shape.top || row >= shape.bottom) {
        return 0;
    }
    if (shape.kind == FILL) return 255;
    const float* values = shape.values;
    const float x = column + 0.5f, y = row + 0.5f;
    if (shape.kind == BITMAP) {
        const float across = x * values[0] + values[2], down = y * values[1] + values[3];
        if (!(across >= 0 && across < shape.width && down >= 0 && down < shape.height)) return 0;
        return job.bitmaps[shape.start + int(down) * shape.width + int(across)];
    }
    const float across = values[2] - values[0], down = values[3] - values[1];
    const float along = ((x - values[0]) * across + (y - values[1]) * down) /
                        fmaxf(across * across + down * down, 1e-6f);
    const float share = fminf(fmaxf(along, 0), 1);
    const float off_x = x - values[0] - share * across, off_y = y - values[1] - share * down;
    const float depth = values[4] + 0.5f - sqrtf(off_x * off_x + off_y * off_y);
    return u32(fminf(fmaxf(depth, 0), 1) * 255);
}

// The width and the height of NV12 are even.
extern "C" __global__ void draw(const Draw job) {
    constexpr int THREADS = TILE_WIDTH * TILE_HEIGHT;
    // A bit for each shape of a group that reaches this tile.
    __shared__ u32 reaching[TILE_HEIGHT];
    __shared__ Rgb colours[TILE_HEIGHT][TILE_WIDTH];
    const int left = blockIdx.x * TILE_WIDTH, top = blockIdx.y * TILE_HEIGHT;
    const int x = left + threadIdx.x, y = top + threadIdx.y;
    const bool is_inside = x < job.width && y < job.height;
    Rgb colour = is_inside ? read_pixel(job.frame, x, y) : Rgb{0, 0, 0};

    for (int group = 0; group < job.count; group += THREADS) {
        const int own = group + threadIdx.y * TILE_WIDTH + threadIdx.x;
        const Shape& tested = job.shapes[min(own, job.count - 1)];
        const u32 word = __ballot_sync(
            ~0u, own < job.count && tested.right > left && tested.left < left + TILE_WIDTH &&
                     tested.bottom > top && tested.top < top + TILE_HEIGHT);
        if (threadIdx.x == 0) reaching[threadIdx.y] = word;
        __syncthreads();
        for (int row = 0; row < TILE_HEIGHT; ++row) {
            for (u32 bits = reaching[row]; bits; bits &= bits - 1) {
                const Shape& shape = job.shapes[group + row * TILE_WIDTH + __ffs(bits) - 1];
                const int alpha = (coverage(job, shape, x, y) * (shape.rgba >> 24) + 127) / 255;
                const auto blend = [&](int over, int under) {
                    return (over * alpha + under * (255 - alpha) + 127) / 255;
                };
                const Rgb over = unpack(shape.rgba);
                colour = {blend(over.red, colour.red), blend(over.green, colour.green),
                          blend(over.blue, colour.blue)};
            }
        }
        __syncthreads();
    }

    const size_t pixel = size_t(y) * job.width + x;
    if (!job.is_nv12) {
        if (is_inside) write_pixel(job.picture, pixel, colour);
        return;
    }
    colours[threadIdx.y][threadIdx.x] = colour;
    __syncthreads();
    if (!is_inside) return;
    const auto weigh = [&](int channel, const Rgb& pixel) {
        const int* factors = job.to_yuv[channel];
        return factors[0] * pixel.red + factors[1] * pixel.green + factors[2] * pixel.blue;
    };
    job.picture[pixel] = 16 + ((weigh(0, colour) + (1 << 15)) >> 16);
    if (y % 2 == 1) return;
    // The left pixel of a pair gives U, and the right one V.
    Rgb sum = {0, 0, 0};
    for (int corner = 0; corner < 4; ++corner) {
        const Rgb& one = colours[threadIdx.y + corner / 2][threadIdx.x / 2 * 2 + corner % 2];
        sum = {sum.red + one.red, sum.green + one.green, sum.blue + one.blue};
    }
    const int chroma = x % 2 == 0 ? weigh(1, sum) : weigh(2, sum);
    job.picture[size_t(job.height + y / 2) * job.width + x] = 128 + ((chroma + (1 << 17)) >> 18);
}
