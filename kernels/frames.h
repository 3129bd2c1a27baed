// Reading and writing a frame's pixels.

#include "values.h"

struct Rgb {
    int red, green, blue;
};

__device__ Rgb unpack(u32 word) {
    return {int(word & 255), int(word >> 8 & 255), int(word >> 16 & 255)};
}

// From YUV to RGB, with 16 bits of fraction.
struct Matrix {
    int black, luma, red_v, green_u, green_v, blue_u;
};

// The addresses are where the frame's corner would be. Only the part that is read need exist.
struct Picture {
    Address channels[3];
    int pitches[3];
    // A chroma step of 0 marks RGB.
    int step, chroma_step, chroma_shift;
    Matrix matrix;
};

__device__ int byte_at(Address corner, Address offset) {
    return __ldg(reinterpret_cast<const u8*>(corner + offset));
}

__device__ Rgb read_pixel(const Picture& frame, int x, int y) {
    const Address pixel = Address(y) * frame.pitches[0] + x * frame.step;
    const int first = byte_at(frame.channels[0], pixel);
    if (frame.chroma_step == 0) {
        return {first, byte_at(frame.channels[1], pixel), byte_at(frame.channels[2], pixel)};
    }
    const Address row = y >> frame.chroma_shift, column = (x >> 1) * frame.chroma_step;
    const int u = byte_at(frame.channels[1], row * frame.pitches[1] + column) - 128;
    const int v = byte_at(frame.channels[2], row * frame.pitches[2] + column) - 128;
    const Matrix& matrix = frame.matrix;
    const int luma = matrix.luma * max(first - matrix.black, 0) + (1 << 15);
    return {clamp((luma + matrix.red_v * v) >> 16, 0, 255),
            clamp((luma + matrix.green_u * u + matrix.green_v * v) >> 16, 0, 255),
            clamp((luma + matrix.blue_u * u) >> 16, 0, 255)};
}

__device__ void write_pixel(u8* picture, size_t pixel, Rgb colour) {
    picture[3 * pixel] = colour.red;
    picture[3 * pixel + 1] = colour.green;
    picture[3 * pixel + 2] = colour.blue;
}
