// The kernels that find the joints in a pose network's heat maps, and score the limbs between them.
// After a change, run `cargo xtask ptx`.
//
// src/vision/detect/limbs/gpu.rs mirrors their struct, and twin.rs beside it has their twins.

#include "values.h"

constexpr int THREADS = 256;
constexpr int MOST_PEAKS = 100;

struct Peak {
    float x, y, score;
};

struct Peaks {
    int count;
    Peak peaks[MOST_PEAKS];
};

// Two parts, and the channels of the field between them.
struct Link {
    int from, to, x_channel, y_channel;
};

struct Maps {
    const void* values;
    int is_half, frame_stride;
};

struct Limbs {
    Maps heat, fields;
    const Link* links;
    // For each frame and part. An answer starts with a copy, and then has a square of scores for
    // each link.
    Peaks* peaks;
    u32* answers;
    int answer_words, parts, width, height;
    // OpenPose enlarges the maps to the input's size. For trt_pose, this is their own.
    int enlarged_width, enlarged_height, is_openpose;
    float threshold;

    __device__ float cell(const Maps& maps, int channel, int x, int y) const {
        const int index =
            (channel * height + clamp(y, 0, height - 1)) * width + clamp(x, 0, width - 1);
        return load(maps.values, maps.is_half, size_t(blockIdx.y) * maps.frame_stride + index);
    }

    // Catmull and Rom's cubic, between `b` and `c`.
    __device__ static float cubic(float a, float b, float c, float d, float t) {
        return b + 0.5f * t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)));
    }

    __device__ float at(const Maps& maps, int channel, int x, int y) const {
        if (!is_openpose) return cell(maps, channel, x, y);
        const float across = (x + 0.5f) * (float(width) / float(enlarged_width)) - 0.5f;
        const float down = (y + 0.5f) * (float(height) / float(enlarged_height)) - 0.5f;
        const int left = floorf(across), top = floorf(down);
        const auto row = [&](int y) {
            return cubic(cell(maps, channel, left - 1, y), cell(maps, channel, left, y),
                         cell(maps, channel, left + 1, y), cell(maps, channel, left + 2, y),
                         across - float(left));
        };
        return cubic(row(top - 1), row(top), row(top + 1), row(top + 2), down - float(top));
    }

    __device__ bool has(int x, int y) const {
        return x >= 0 && y >= 0 && x < enlarged_width && y < enlarged_height;
    }
};

__device__ bool is_peak(const Limbs& job, int part, int x, int y) {
    const float value = job.at(job.heat, part, x, y);
    if (!(value > job.threshold)) return false;
    const int reach = job.is_openpose ? 1 : 2;
    for (int row = y - reach; row <= y + reach; ++row) {
        for (int column = x - reach; column <= x + reach; ++column) {
            if (!job.has(column, row) || (column == x && row == y)) continue;
            const float other = job.at(job.heat, part, column, row);
            if (job.is_openpose ? other >= value : other > value) return false;
        }
    }
    return true;
}

__device__ int mirrored(int index, int length) {
    return index < 0 ? -index : index >= length ? 2 * length - 2 - index : index;
}

// The weighted mean of the positions around a peak.
__device__ Peak refine(const Limbs& job, int part, int x, int y) {
    const int reach = job.is_openpose ? 3 : 2;
    float across = 0, down = 0, total = 0;
    for (int row = y - reach; row <= y + reach; ++row) {
        for (int column = x - reach; column <= x + reach; ++column) {
            float weight = job.at(job.heat, part, mirrored(column, job.enlarged_width),
                                  mirrored(row, job.enlarged_height));
            if (job.is_openpose) weight = job.has(column, row) ? fmaxf(weight, 0) : 0;
            across += weight * float(column);
            down += weight * float(row);
            total += weight;
        }
    }
    const float score = job.at(job.heat, part, x, y);
    if (!(total > 0)) return {x + 0.5f, y + 0.5f, score};
    return {across / total + 0.5f, down / total + 0.5f, score};
}

// One block for each part, and blockIdx.y is the frame. It keeps the first peaks, row by row.
extern "C" __global__ void find_peaks(const Limbs job) {
    __shared__ bool flags[THREADS];
    const int part = blockIdx.x, pixels = job.enlarged_width * job.enlarged_height;
    Peaks& own = job.peaks[blockIdx.y * job.parts + part];
    Peaks& copy =
        reinterpret_cast<Peaks*>(job.answers + size_t(blockIdx.y) * job.answer_words)[part];
    int count = 0;
    for (int start = 0; start < pixels && count < MOST_PEAKS; start += THREADS) {
        const int pixel = start + threadIdx.x;
        const int x = pixel % job.enlarged_width, y = pixel / job.enlarged_width;
        const bool found = pixel < pixels && is_peak(job, part, x, y);
        flags[threadIdx.x] = found;
        const int more = __syncthreads_count(found);
        if (found) {
            int rank = count;
            for (int other = 0; other < threadIdx.x; ++other) rank += flags[other];
            if (rank < MOST_PEAKS) copy.peaks[rank] = own.peaks[rank] = refine(job, part, x, y);
        }
        count += more;
        __syncthreads();
    }
    if (threadIdx.x == 0) copy.count = own.count = min(count, MOST_PEAKS);
}

__device__ float score_limb(const Limbs& job, const Link& link, Peak from, Peak to) {
    const float across = to.x - from.x, down = to.y - from.y;
    const float length = sqrtf(across * across + down * down) + 1e-5f;
    const auto along = [&](int x, int y) {
        return job.at(job.fields, link.x_channel, x, y) * (across / length) +
               job.at(job.fields, link.y_channel, x, y) * (down / length);
    };
    float total = 0;
    if (!job.is_openpose) {
        for (int step = 0; step < 7; ++step) {
            const int x = from.x + step / 6.0f * across, y = from.y + step / 6.0f * down;
            if (job.has(x, y)) total += along(x, y);
        }
        return total / 7;
    }
    const int steps = clamp(int(sqrtf(5 * fmaxf(fabsf(across), fabsf(down))) + 0.5f), 5, 25);
    int good = 0;
    for (int step = 0; step < steps; ++step) {
        const float share = float(step) / float(steps);
        const float value =
            along(clamp(int(from.x + share * across + 0.5f), 0, job.enlarged_width - 1),
                  clamp(int(from.y + share * down + 0.5f), 0, job.enlarged_height - 1));
        if (value > 0.05f) {
            total += value;
            ++good;
        }
    }
    return 20 * good > 19 * steps ? total / float(good) : 0;
}

// One block for each link, and blockIdx.y is the frame.
extern "C" __global__ void score_limbs(const Limbs job) {
    const Link link = job.links[blockIdx.x];
    const Peaks* parts = job.peaks + blockIdx.y * job.parts;
    const Peaks &from = parts[link.from], &to = parts[link.to];
    Peaks* answer = reinterpret_cast<Peaks*>(job.answers + size_t(blockIdx.y) * job.answer_words);
    float* scores =
        reinterpret_cast<float*>(answer + job.parts) + blockIdx.x * MOST_PEAKS * MOST_PEAKS;
    for (int pair = threadIdx.x; pair < from.count * to.count; pair += THREADS) {
        scores[pair] =
            score_limb(job, link, from.peaks[pair / to.count], to.peaks[pair % to.count]);
    }
}
