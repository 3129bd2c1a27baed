// The kernels that preprocess, classify and segment. After a change, run `cargo xtask ptx`.
//
// Each takes one struct, which src/vision/gpu/kernels.rs mirrors, and has a twin in Rust. They are
// compiled without fused multiply-add and without CUDA's headers, for sm_52 and later.

#include "frames.h"

// ---- From a frame to the network's input ----

constexpr int WEIGHT_BITS = 22;

struct WeightedSum {
    Rgb sum = {1 << (WEIGHT_BITS - 1), 1 << (WEIGHT_BITS - 1), 1 << (WEIGHT_BITS - 1)};

    __device__ void add(int weight, Rgb pixel) {
        sum.red += weight * pixel.red;
        sum.green += weight * pixel.green;
        sum.blue += weight * pixel.blue;
    }

    __device__ u32 packed() const {
        return clamp(sum.red >> WEIGHT_BITS, 0, 255) |
               clamp(sum.green >> WEIGHT_BITS, 0, 255) << 8 |
               clamp(sum.blue >> WEIGHT_BITS, 0, 255) << 16;
    }
};

// One pixel's entry in a table of src/image/sampling.rs.
struct Span {
    int first, count;
    const int* weights;
    int stride;

    __device__ Span(const int* table, int length, int index)
        : first(__ldg(table + index)),
          count(__ldg(table + length + index)),
          weights(table + 2 * length + index),
          stride(length) {}

    __device__ int end() const { return first + count; }
    __device__ int weight(int tap) const { return __ldg(weights + tap * stride); }
};

struct Source {
    Picture frame;
    const int* columns;
    const int* rows;
};

struct Preprocess {
    Source sources[16];
    const float* mean_image;
    void* input;
    int width, height, channels, channel_stride, pixel_stride;
    int is_half, swap_red_and_blue, is_paired;
    u32 fill;
    float mean[3], scale[3];
};

// Two by two pixels, with OpenCV's arithmetic.
__device__ Rgb interpolate(const Picture& frame, const Span& across, const Span& down) {
    const int left_weight = across.weight(0), right_weight = across.weight(1);
    Rgb sum = {2, 2, 2};
#pragma unroll
    for (int tap = 0; tap < 2; ++tap) {
        const int weight = down.weight(tap), row = tap ? down.end() - 1 : down.first;
        if (weight == 0) continue;
        const Rgb left = read_pixel(frame, across.first, row);
        const Rgb right = right_weight ? read_pixel(frame, across.end() - 1, row) : left;
        const auto part = [&](int first, int second) {
            return weight * ((left_weight * first + right_weight * second) >> 4) >> 16;
        };
        sum = {sum.red + part(left.red, right.red), sum.green + part(left.green, right.green),
               sum.blue + part(left.blue, right.blue)};
    }
    return {sum.red >> 2, sum.green >> 2, sum.blue >> 2};
}

__device__ u32 narrow(const Picture& frame, const Span& across, int row) {
    WeightedSum sum;
#pragma unroll 4
    for (int tap = 0; tap < across.count; ++tap) {
        sum.add(across.weight(tap), read_pixel(frame, across.first + tap, row));
    }
    return sum.packed();
}

// One block for each tile of the input, and blockIdx.y is the frame.
//
// For a wide filter, a block narrows a band of the frame's rows into shared memory, and its threads
// then blend those rows. Shrinking 1080p to 235 rows that way reads 130 pixels for each result,
// instead of 340.
extern "C" __global__ void preprocess(const Preprocess job) {
    constexpr int BAND = 64;
    __shared__ u32 narrowed[BAND][TILE_WIDTH];

    const Source source = job.sources[blockIdx.y];
    const int row_tiles = (job.width + TILE_WIDTH - 1) / TILE_WIDTH;
    const int top = blockIdx.x / row_tiles * TILE_HEIGHT,
              bottom = min(top + TILE_HEIGHT, job.height) - 1;
    const int x = blockIdx.x % row_tiles * TILE_WIDTH + threadIdx.x, y = top + threadIdx.y;
    // Threads beyond the edge must still reach the barriers, so they repeat the edge's work.
    const Span across(source.columns, job.width, min(x, job.width - 1));
    const Span down(source.rows, job.height, min(y, bottom));

    const bool is_bar = across.count == 0 || down.count == 0;
    Rgb colour = unpack(job.fill);
    if (job.is_paired) {
        if (!is_bar) colour = interpolate(source.frame, across, down);
    } else {
        WeightedSum blended;
        const int end = Span(source.rows, job.height, bottom).end();
        for (int band = Span(source.rows, job.height, top).first; band < end; band += BAND) {
            const int band_end = min(band + BAND, end);
            for (int row = band + threadIdx.y; row < band_end; row += TILE_HEIGHT) {
                narrowed[row - band][threadIdx.x] = narrow(source.frame, across, row);
            }
            __syncthreads();
            for (int row = max(band, down.first); row < min(band_end, down.end()); ++row) {
                blended.add(down.weight(row - down.first),
                            unpack(narrowed[row - band][threadIdx.x]));
            }
            __syncthreads();
        }
        if (!is_bar) colour = unpack(blended.packed());
    }
    if (x >= job.width || y >= job.height) return;

    if (job.channels == 1) {
        colour.red = (19595 * colour.red + 38470 * colour.green + 7471 * colour.blue + 32768) >> 16;
    } else if (job.swap_red_and_blue) {
        colour = {colour.blue, colour.green, colour.red};
    }
    const int bytes[3] = {colour.red, colour.green, colour.blue}, pixel = y * job.width + x;
    const size_t start = size_t(blockIdx.y) * job.channels * job.width * job.height;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        if (channel >= job.channels) break;
        float value = float(bytes[channel]) - job.mean[channel];
        if (job.mean_image) value -= job.mean_image[channel * job.width * job.height + pixel];
        const int index = channel * job.channel_stride + pixel * job.pixel_stride;
        store(job.input, job.is_half, start + index, value * job.scale[channel]);
    }
}

// ---- From scores to the best classes ----

constexpr int TOP_K_THREADS = 128;
enum Activation { AS_THEY_ARE, SOFTMAX, SOFTMAX_UNLESS_PROBABILITIES, SIGMOID };

struct Ranked {
    int index;
    float score;
};

// The higher score, and of equal ones the lower index.
__device__ bool precedes(Ranked a, Ranked b) {
    return a.score > b.score || (a.score == b.score && a.index < b.index);
}

// Combines a value from each of the block's threads, and gives all of them the result.
template <class T, class Combine>
__device__ T reduce(T value, Combine combine) {
    __shared__ T values[TOP_K_THREADS];
    values[threadIdx.x] = value;
    __syncthreads();
    for (int half = TOP_K_THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) {
            values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half]);
        }
        __syncthreads();
    }
    value = values[0];
    __syncthreads();
    return value;
}

struct TopK {
    const void* scores;
    Ranked* answers;
    int is_half, classes, k, activation;
};

// One block for each frame.
extern "C" __global__ void top_k(const TopK job) {
    const float infinity = __int_as_float(0x7f800000);
    const auto score = [&](int index) {
        return load(job.scores, job.is_half, size_t(blockIdx.x) * job.classes + index);
    };
    const auto best_after = [&](Ranked last) {
        Ranked best = {0x7fffffff, -infinity};
        for (int index = threadIdx.x; index < job.classes; index += TOP_K_THREADS) {
            // A NaN must still get an index. The host refuses the frame.
            const Ranked next = {index, fmaxf(score(index), -infinity)};
            if (precedes(last, next) && precedes(next, best)) best = next;
        }
        return reduce(best, [](Ranked a, Ranked b) { return precedes(a, b) ? a : b; });
    };

    Ranked best = best_after({-1, infinity});
    const float highest = best.score;
    struct Totals {
        float exponentials, scores;
    } totals = {0, 0};
    for (int index = threadIdx.x; index < job.classes; index += TOP_K_THREADS) {
        const float value = score(index);
        totals.exponentials += expf(value - highest);
        totals.scores += value >= 0 && value <= 1 ? value : infinity;
    }
    totals = reduce(totals, [](Totals a, Totals b) {
        return Totals{a.exponentials + b.exponentials, a.scores + b.scores};
    });
    const bool softmax =
        job.activation == SOFTMAX ||
        (job.activation == SOFTMAX_UNLESS_PROBABILITIES && fabsf(totals.scores - 1) > 0.01f);

    for (int rank = 0; rank < job.k; ++rank) {
        if (rank > 0) best = best_after(best);
        if (threadIdx.x != 0) continue;
        float confidence = score(best.index);
        if (softmax) confidence = expf(confidence - highest) / totals.exponentials;
        if (job.activation == SIGMOID) confidence = 1 / (1 + expf(-confidence));
        job.answers[size_t(blockIdx.x) * job.k + rank] = {best.index, confidence};
    }
}

// ---- From a grid of scores to masks and overlays ----

constexpr int UNSEEN = 0xffff;

struct Grid {
    const void* scores;
    // The best class of each cell.
    u16* best;
    // The frame's pixels of each class.
    u32* counts;
    int is_half, width, height, channels, channel_stride, pixel_stride;
    int ignored;
    float threshold;

    __device__ float at(int channel, int cell) const {
        return load(scores, is_half, channel * channel_stride + cell * pixel_stride);
    }

    template <class Score>
    __device__ int choose(Score score) const {
        if (channels == 1) return ignored < 0 ? score(0) > threshold : 1 - ignored;
        int chosen = ignored == 0;
        float highest = score(chosen);
#pragma unroll 4
        for (int channel = chosen + 1; channel < channels; ++channel) {
            const float value = score(channel);
            if (value > highest && channel != ignored) {
                chosen = channel;
                highest = value;
            }
        }
        return chosen;
    }
};

// Also clears the counts, for `paint`.
extern "C" __global__ void best_classes(const Grid grid) {
    if (blockIdx.x == 0 && blockIdx.y == 0) {
        const int thread = threadIdx.y * TILE_WIDTH + threadIdx.x;
        for (int index = thread; index < max(grid.channels, 2); index += TILE_WIDTH * TILE_HEIGHT) {
            grid.counts[index] = 0;
        }
    }
    const int x = blockIdx.x * TILE_WIDTH + threadIdx.x, y = blockIdx.y * TILE_HEIGHT + threadIdx.y;
    if (x >= grid.width || y >= grid.height) return;
    const int cell = y * grid.width + x;
    grid.best[cell] = grid.choose([&](int channel) { return grid.at(channel, cell); });
}

// From the frame's pixels to the grid's cells, in one direction.
struct Mapping {
    float scale, shift;
    // The pixels that the network saw.
    int start, end;
};

// The two cells around a pixel, and the share of the second.
struct Between {
    int low, high;
    float share;

    __device__ Between(const Mapping& mapping, int pixel, int cells) {
        const float position = float(pixel) * mapping.scale + mapping.shift;
        const float within = fminf(fmaxf(position, 0), float(cells - 1));
        low = int(within);
        high = min(low + 1, cells - 1);
        share = within - float(low);
    }

    __device__ int nearest() const { return share < 0.5f ? low : high; }
    __device__ float mix(float a, float b) const { return a * (1 - share) + b * share; }
};

struct Paint {
    Picture frame;
    Grid grid;
    const u32* palette;
    // Each of these three may be null.
    u16* classes;
    u8* overlay;
    u8* mask;
    Mapping across, down;
    int width, height, bilinear;
};

__device__ int class_of(const Paint& job, int x, int y) {
    if (x < job.across.start || x >= job.across.end || y < job.down.start || y >= job.down.end) {
        return UNSEEN;
    }
    const Grid& grid = job.grid;
    const Between across(job.across, x, grid.width), down(job.down, y, grid.height);
    if (!job.bilinear) return grid.best[down.nearest() * grid.width + across.nearest()];
    const int above = down.low * grid.width, below = down.high * grid.width;
    const int a = above + across.low, b = above + across.high;
    const int c = below + across.low, d = below + across.high;
    // A class that wins at all four corners wins between them.
    const int best = grid.best[a];
    if (best == grid.best[b] && best == grid.best[c] && best == grid.best[d]) return best;
    return grid.choose([&](int channel) {
        return down.mix(across.mix(grid.at(channel, a), grid.at(channel, b)),
                        across.mix(grid.at(channel, c), grid.at(channel, d)));
    });
}

extern "C" __global__ void paint(const Paint job) {
    const int x = blockIdx.x * TILE_WIDTH + threadIdx.x, y = blockIdx.y * TILE_HEIGHT + threadIdx.y;
    int own = UNSEEN;
    if (x < job.width && y < job.height) {
        own = class_of(job, x, y);
        const size_t pixel = size_t(y) * job.width + x;
        const u32 rgba = own == UNSEEN ? 0 : job.palette[own];
        const Rgb colour = unpack(rgba);
        if (job.classes) job.classes[pixel] = own;
        if (job.mask) write_pixel(job.mask, pixel, colour);
        if (job.overlay) {
            const u32 alpha = rgba >> 24;
            const auto blend = [&](u32 over, u32 under) {
                return int((over * alpha + under * (255 - alpha) + 127) / 255);
            };
            const Rgb under = read_pixel(job.frame, x, y);
            write_pixel(job.overlay, pixel,
                        {blend(colour.red, under.red), blend(colour.green, under.green),
                         blend(colour.blue, under.blue)});
        }
    }

    // One atomic addition for each class in the block, which usually holds only one.
    __shared__ int counted;
    while (__syncthreads_or(own != UNSEEN)) {
        if (own != UNSEEN) counted = own;
        __syncthreads();
        const int current = counted, count = __syncthreads_count(own == current);
        if (threadIdx.x == 0 && threadIdx.y == 0) atomicAdd(job.grid.counts + current, u32(count));
        if (own == current) own = UNSEEN;
    }
}
