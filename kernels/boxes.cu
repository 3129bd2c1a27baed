// The kernels that turn a detector's outputs into boxes and masks. After a change, run
// `cargo xtask ptx`.
//
// src/vision/detect/boxes/gpu.rs mirrors their structs, and twin.rs beside it has their twins.

#include "values.h"

constexpr int THREADS = 256;

enum Type { F32, F16, I32, I64 };
enum Activation { AS_THEY_ARE, SIGMOID, SOFTMAX };
enum Merging { KEEP_ALL, SUPPRESS, CLUSTER, JOIN_TOUCHING };

// Some of an output's values, by anchor and channel.
struct View {
    const void* values;  // Null if the network has none such.
    int type, frame_stride, start, anchor_stride, channel_stride;

    __device__ float at(int frame, int anchor, int channel) const {
        const size_t index = size_t(frame) * frame_stride +
                             (start + anchor * anchor_stride + channel * channel_stride);
        if (type == I32) return static_cast<const int*>(values)[index];
        if (type == I64) return static_cast<const long long*>(values)[index];
        return load(values, type == F16, index);
    }
};

struct Found {
    float left, top, right, bottom, score;
    int label, anchor;
};

// What a frame's threads share between kernels.
struct Counts {
    int candidates, has_bad_class, kept;
};

struct Decode {
    View boxes, scores, objectness, labels, extras;
    // For each anchor, the x and y that its box starts from, and its scale. It may be null.
    const float* cells;
    // A score must be above its class's. The last of them holds for all further classes.
    const float* thresholds;
    // Each frame has a part of these. Keys sort into the order in which candidates are taken.
    Counts* counts;
    u64* keys;
    Found* kept;
    int* entered;
    u32* answers;
    int threshold_count, key_capacity, answer_words;
    int anchors, classes, background, activation, takes_every_class, has_boxes_by_class;
    int is_centred, is_exponential;
    float factors[4];
    int merging;
    float overlap;
    int across_classes, most_of_a_class, limit, point_values;

    __device__ float threshold(int label) const {
        return thresholds[min(label, threshold_count - 1)];
    }
};

// One thread for each anchor. blockIdx.y is the frame.
extern "C" __global__ void find_candidates(const Decode job) {
    const int frame = blockIdx.y, anchor = blockIdx.x * THREADS + threadIdx.x;
    if (anchor >= job.anchors) return;
    const auto raw = [&](int label) { return job.scores.at(frame, anchor, label); };
    const auto offer = [&](int index, int label, float score) {
        if (!(score > job.threshold(label))) return;
        const u32 rank = __float_as_uint(fmaxf(score, 0) + 0.0f), place = ~u32(index);
        const u64 key = job.merging >= CLUSTER ? u64(place) << 32 | rank : u64(rank) << 32 | place;
        const int slot = atomicAdd(&job.counts[frame].candidates, 1);
        job.keys[size_t(frame) * job.key_capacity + slot] = key;
    };
    if (job.labels.values) {
        const float label = job.labels.at(frame, anchor, 0);
        if (label != floorf(label) && raw(0) > 0) job.counts[frame].has_bad_class = 1;
        if (label >= 0) offer(anchor, int(label), raw(0));
        return;
    }

    float highest = 0, total = 0;
    if (job.activation == SOFTMAX) {
        highest = raw(0);
        for (int label = 1; label < job.classes; ++label) highest = fmaxf(highest, raw(label));
        for (int label = 0; label < job.classes; ++label) total += expf(raw(label) - highest);
    }
    const float objectness = job.objectness.values ? job.objectness.at(frame, anchor, 0) : 1;
    const auto offer_class = [&](int label, float value) {
        if (job.activation == SIGMOID) value = 1 / (1 + expf(-value));
        if (job.activation == SOFTMAX) value = expf(value - highest) / total;
        offer(anchor * job.classes + label, label, value * objectness);
    };
    int best = -1;
    float best_value = 0;
    // Loading several values before looking at any hides the memory's latency.
    constexpr int GROUP = 8;
    for (int first = 0; first < job.classes; first += GROUP) {
        float values[GROUP];
#pragma unroll
        for (int step = 0; step < GROUP; ++step) {
            const int label = min(first + step, job.classes - 1);
            const int index = job.scores.start + anchor * job.scores.anchor_stride +
                              label * job.scores.channel_stride;
            values[step] = load(job.scores.values, job.scores.type == F16,
                                size_t(frame) * job.scores.frame_stride + index);
        }
#pragma unroll
        for (int step = 0; step < GROUP; ++step) {
            const int label = first + step;
            if (label >= job.classes || label == job.background) continue;
            if (job.takes_every_class) {
                offer_class(label, values[step]);
            } else if (best < 0 || values[step] > best_value) {
                best = label;
                best_value = values[step];
            }
        }
    }
    if (best >= 0) offer_class(best, best_value);
}

__device__ Found decode(const Decode& job, int frame, u64 key) {
    const bool by_place = job.merging >= CLUSTER;
    const int index = ~u32(by_place ? key >> 32 : key), anchor = index / job.classes;
    const int label =
        job.labels.values ? int(job.labels.at(frame, anchor, 0)) : index % job.classes;
    float values[4];
#pragma unroll
    for (int side = 0; side < 4; ++side) {
        float value = job.boxes.at(frame, anchor, side + (job.has_boxes_by_class ? 4 * label : 0));
        if (job.is_exponential && side >= 2) value = expf(value);
        value *= job.factors[side];
        if (job.cells) {
            value *= job.cells[3 * anchor + 2];
            if (side < 2 || !job.is_centred) value += job.cells[3 * anchor + side % 2];
        }
        values[side] = value;
    }
    const float score = __uint_as_float(u32(by_place ? key : key >> 32));
    if (!job.is_centred) return {values[0], values[1], values[2], values[3], score, label, anchor};
    const float across = values[2] / 2, down = values[3] / 2;
    return {values[0] - across,
            values[1] - down,
            values[0] + across,
            values[1] + down,
            score,
            label,
            anchor};
}

__device__ float area(const Found& box) { return (box.right - box.left) * (box.bottom - box.top); }

// Whether `kept` hides `next`, or takes it in.
__device__ bool claims(const Decode& job, const Found& kept, const Found& next) {
    if (kept.label != next.label && !job.across_classes) return false;
    const float across = fminf(kept.right, next.right) - fmaxf(kept.left, next.left);
    const float down = fminf(kept.bottom, next.bottom) - fmaxf(kept.top, next.top);
    if (job.merging == JOIN_TOUCHING) return across >= 0 && down >= 0;
    const float shared = fmaxf(across, 0) * fmaxf(down, 0);
    const float whole =
        job.merging == CLUSTER ? fmaxf(area(kept), area(next)) : area(kept) + area(next) - shared;
    return shared / whole > job.overlap;
}

// A bitonic sort, from the greatest down. `length` is a power of two.
__device__ void sort(u64* keys, int length) {
    for (int run = 2; run <= length; run *= 2) {
        for (int gap = run / 2; gap > 0; gap /= 2) {
            for (int pair = threadIdx.x; pair < length / 2; pair += THREADS) {
                const int first = 2 * pair - (pair & (gap - 1));
                const u64 a = keys[first], b = keys[first + gap];
                if ((a < b) == ((first & run) == 0)) {
                    keys[first] = b;
                    keys[first + gap] = a;
                }
            }
            __syncthreads();
        }
    }
}

constexpr int NONE = 0x7fffffff;

// The least of the threads' values.
__device__ int least(int value) {
    __shared__ int result;
    if (threadIdx.x == 0) result = NONE;
    __syncthreads();
    if (value != NONE) atomicMin(&result, value);
    __syncthreads();
    value = result;
    __syncthreads();
    return value;
}

// Counts the threads' candidates by class, and gives how many of its own came before each.
__device__ int rank_in_class(int* entered, int label) {
    __shared__ int labels[THREADS];
    labels[threadIdx.x] = label;
    __syncthreads();
    int rank = label < 0 ? 0 : static_cast<volatile int*>(entered)[label];
    for (int other = 0; other < threadIdx.x; ++other) rank += labels[other] == label;
    __syncthreads();
    if (label >= 0) atomicAdd(entered + label, 1);
    __syncthreads();
    return rank;
}

// Each thread holds a candidate, and the best one left hides the others that it overlaps.
__device__ int suppress(const Decode& job, int frame, const u64* keys, int count, Found* kept) {
    int* entered = job.entered + size_t(frame) * job.classes;
    if (job.most_of_a_class) {
        for (int label = threadIdx.x; label < job.classes; label += THREADS) entered[label] = 0;
    }
    int length = 0;
    for (int start = 0; start < count && length < job.limit; start += THREADS) {
        bool is_left = start + threadIdx.x < count;
        const Found own = decode(job, frame, keys[is_left ? start + threadIdx.x : 0]);
        if (job.most_of_a_class) {
            is_left &= rank_in_class(entered, is_left ? own.label : -1) < job.most_of_a_class;
        }
        for (int index = 0; index < length && is_left; ++index) {
            is_left = !claims(job, kept[index], own);
        }
        while (length < job.limit) {
            const int best = least(is_left ? threadIdx.x : NONE);
            if (best == NONE) break;
            if (best == threadIdx.x) kept[length] = own;
            __syncthreads();
            is_left = is_left && best != threadIdx.x && !claims(job, kept[length], own);
            ++length;
        }
    }
    return length;
}

// jetson-inference's way: each candidate in turn makes the first box that claims it grow.
__device__ int cluster(const Decode& job, int frame, const u64* keys, int count, Found* kept) {
    int length = 0;
    for (int index = 0; index < count; ++index) {
        const Found next = decode(job, frame, keys[index]);
        int first = NONE;
        for (int other = threadIdx.x; other < length && first == NONE; other += THREADS) {
            if (claims(job, kept[other], next)) first = other;
        }
        first = least(first);
        if (first != NONE && threadIdx.x == 0) {
            Found& box = kept[first];
            box.left = fminf(box.left, next.left);
            box.top = fminf(box.top, next.top);
            box.right = fmaxf(box.right, next.right);
            box.bottom = fmaxf(box.bottom, next.bottom);
            if (job.merging == CLUSTER) box.score = fmaxf(box.score, next.score);
        } else if (first == NONE && length < job.limit) {
            if (threadIdx.x == 0) kept[length] = next;
            ++length;
        }
        __syncthreads();
    }
    return length;
}

// One block for each frame. An answer is the count, whether a class was no integer, and a row for
// each box: its sides, score and class, and its points. This also clears the counts for the next
// run.
extern "C" __global__ void select_boxes(const Decode job) {
    constexpr int FEW = 2048;
    __shared__ u64 few[FEW];
    const int frame = blockIdx.x;
    const Counts counts = job.counts[frame];
    const int count = counts.candidates;
    int padded = 1;
    while (padded < count) padded *= 2;
    u64* const found = job.keys + size_t(frame) * job.key_capacity;
    u64* const keys = padded <= FEW ? few : found;
    for (int index = threadIdx.x; index < padded; index += THREADS) {
        keys[index] = index < count ? found[index] : 0;
    }
    __syncthreads();
    sort(keys, padded);

    Found* const kept = job.kept + size_t(frame) * job.limit;
    int length = min(count, job.limit);
    if (job.merging == KEEP_ALL) {
        for (int index = threadIdx.x; index < length; index += THREADS) {
            kept[index] = decode(job, frame, keys[index]);
        }
    } else if (job.merging == SUPPRESS) {
        length = suppress(job, frame, keys, count, kept);
    } else {
        length = cluster(job, frame, keys, count, kept);
    }
    __syncthreads();

    u32* const answer = job.answers + size_t(frame) * job.answer_words;
    const int width = 6 + job.point_values;
    for (int index = threadIdx.x; index < length * width; index += THREADS) {
        const Found& box = kept[index / width];
        const int column = index % width;
        answer[2 + index] = column < 6
                                ? reinterpret_cast<const u32*>(&box)[column]
                                : __float_as_uint(job.extras.at(frame, box.anchor, column - 6));
    }
    if (threadIdx.x == 0) {
        answer[0] = length;
        answer[1] = counts.has_bad_class;
        job.counts[frame] = {0, 0, length};
    }
}

struct Masks {
    View coefficients, planes;
    const Counts* counts;
    const Found* kept;
    // The first frame's. A mask has a bit for each of the input's pixels, and whole words in a row.
    u32* masks;
    int answer_words, limit, channels;
    // The planes are no larger than the input.
    int width, height, plane_width, plane_height;
};

// The two cells around a pixel, and the share of the second.
struct Between {
    int low, high;
    float share;

    __device__ Between(int pixel, int pixels, int cells) {
        const float position = fmaxf((pixel + 0.5f) * (float(cells) / float(pixels)) - 0.5f, 0);
        low = min(int(position), cells - 1);
        high = min(low + 1, cells - 1);
        share = position - float(low);
    }

    __device__ float mix(float a, float b) const { return a * (1 - share) + b * share; }
};

// One block for each tile of the input, and blockIdx.y is the frame. It writes only the words that
// a box reaches.
extern "C" __global__ void make_masks(const Masks job) {
    __shared__ float sums[TILE_HEIGHT + 2][TILE_WIDTH + 2];
    const int frame = blockIdx.y, row_words = (job.width + TILE_WIDTH - 1) / TILE_WIDTH;
    const int left = blockIdx.x % row_words * TILE_WIDTH,
              top = blockIdx.x / row_words * TILE_HEIGHT;
    const int right = min(left + TILE_WIDTH, job.width) - 1;
    const int bottom = min(top + TILE_HEIGHT, job.height) - 1;
    const int x = left + threadIdx.x, y = top + threadIdx.y;
    const Between across(min(x, right), job.width, job.plane_width);
    const Between down(min(y, bottom), job.height, job.plane_height);
    const int first_column = Between(left, job.width, job.plane_width).low;
    const int first_row = Between(top, job.height, job.plane_height).low;
    const int columns = Between(right, job.width, job.plane_width).high - first_column + 1;
    const int rows = Between(bottom, job.height, job.plane_height).high - first_row + 1;

    for (int index = 0; index < job.counts[frame].kept; ++index) {
        const Found box = job.kept[size_t(frame) * job.limit + index];
        if (!(right >= box.left && left < box.right && bottom >= box.top && top < box.bottom)) {
            continue;
        }
        const int thread = threadIdx.y * TILE_WIDTH + threadIdx.x;
        for (int cell = thread; cell < columns * rows; cell += TILE_WIDTH * TILE_HEIGHT) {
            const int column = cell % columns, row = cell / columns;
            const int place = (first_row + row) * job.plane_width + first_column + column;
            float sum = 0;
            for (int channel = 0; channel < job.channels; ++channel) {
                sum += job.coefficients.at(frame, box.anchor, channel) *
                       job.planes.at(frame, place, channel);
            }
            sums[row][column] = sum;
        }
        __syncthreads();
        const auto along = [&](int row) {
            const float* cells = sums[row - first_row];
            return across.mix(cells[across.low - first_column], cells[across.high - first_column]);
        };
        const bool is_inside = x <= right && x >= box.left && x < box.right;
        const u32 word =
            __ballot_sync(~0u, is_inside && down.mix(along(down.low), along(down.high)) > 0);
        if (threadIdx.x == 0 && y <= bottom) {
            const size_t row = size_t(index) * job.height + y;
            job.masks[size_t(frame) * job.answer_words + row * row_words + left / TILE_WIDTH] =
                word;
        }
        __syncthreads();
    }
}
