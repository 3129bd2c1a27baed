//! The kernels of `kernels/vision.cu`, and the structs that they take.

use crate::error::Result;
use crate::gpu::driver::CUdeviceptr;
use crate::gpu::{Device, Kernel, Module, StreamRef, ptx};
use crate::image::format::Matrix;

pub const TILE: [u32; 2] = [32, 8];
const TOP_K_THREADS: u32 = 128;
/// The most frames that one launch preprocesses.
pub const GROUP: usize = 16;

/// A frame as kernels read it. The addresses are where its corner would be: only the part that is
/// read need exist.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Picture {
    /// The first value of red, green and blue, or of Y, U and V.
    pub channels: [CUdeviceptr; 3],
    pub pitches: [i32; 3],
    pub step: i32,
    /// 0 unless the frame is YUV.
    pub chroma_step: i32,
    pub chroma_shift: i32,
    pub matrix: Matrix,
}

#[repr(C)]
pub struct Source {
    pub picture: Picture,
    /// For the columns, and the rows.
    pub tables: [CUdeviceptr; 2],
}

#[repr(C)]
pub struct Preprocess {
    pub sources: [Source; GROUP],
    pub mean_image: CUdeviceptr,
    pub input: CUdeviceptr,
    pub size: [i32; 2],
    pub channels: i32,
    pub strides: [i32; 2],
    pub is_half: i32,
    pub swap_red_and_blue: i32,
    pub is_paired: i32,
    pub fill: [u8; 4],
    pub mean: [f32; 3],
    pub scale: [f32; 3],
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub enum Activation {
    AsTheyAre,
    Softmax,
    SoftmaxUnlessProbabilities,
    Sigmoid,
}

#[repr(C)]
pub struct TopK {
    pub scores: CUdeviceptr,
    pub answers: CUdeviceptr,
    pub is_half: i32,
    pub classes: i32,
    pub k: i32,
    pub activation: Activation,
}

#[repr(C)]
pub struct Grid {
    pub scores: CUdeviceptr,
    pub best: CUdeviceptr,
    pub counts: CUdeviceptr,
    pub is_half: i32,
    pub size: [i32; 2],
    pub channels: i32,
    pub strides: [i32; 2],
    /// -1 for none.
    pub ignored: i32,
    pub threshold: f32,
}

/// From a frame's pixels to a grid's cells, in one direction: `pixel * scale + shift`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Mapping {
    pub scale: f32,
    pub shift: f32,
    /// The pixels that the network saw.
    pub start: i32,
    pub end: i32,
}

#[repr(C)]
pub struct Paint {
    pub frame: Picture,
    pub grid: Grid,
    pub palette: CUdeviceptr,
    pub classes: CUdeviceptr,
    pub overlay: CUdeviceptr,
    pub mask: CUdeviceptr,
    pub mappings: [Mapping; 2],
    pub size: [i32; 2],
    pub bilinear: i32,
}

pub struct Kernels {
    preprocess: Kernel,
    top_k: Kernel,
    best_classes: Kernel,
    paint: Kernel,
}

pub fn tiles(size: [i32; 2]) -> [u32; 2] {
    [0, 1].map(|axis| size[axis].unsigned_abs().div_ceil(TILE[axis]))
}

impl Kernels {
    pub fn load(device: Device) -> Result<Self> {
        let module = Module::load(device, ptx::VISION)?;
        Ok(Kernels {
            preprocess: module.kernel(c"preprocess")?,
            top_k: module.kernel(c"top_k")?,
            best_classes: module.kernel(c"best_classes")?,
            paint: module.kernel(c"paint")?,
        })
    }

    /// # Safety
    /// The memory that `job` describes is there for so many `frames`, which are at most a group. It is left alone until the stream is done.
    pub unsafe fn preprocess(
        &self,
        stream: StreamRef,
        job: &Preprocess,
        frames: usize,
    ) -> Result<()> {
        let [across, down] = tiles(job.size);
        // SAFETY: this is the kernel's struct and block, and the caller vouches for the memory.
        unsafe { self.preprocess.launch(stream, [across * down, frames as u32], TILE, job) }
    }

    /// # Safety
    /// As for [`Kernels::preprocess`], for any number of frames. `k` is at most `classes`.
    pub unsafe fn top_k(&self, stream: StreamRef, job: &TopK, frames: usize) -> Result<()> {
        // SAFETY: this is the kernel's struct and block, and the caller vouches for the memory.
        unsafe { self.top_k.launch(stream, [frames as u32, 1], [TOP_K_THREADS, 1], job) }
    }

    /// Finds each cell's best class, and then paints the frame's pixels.
    ///
    /// # Safety
    /// As for [`Kernels::preprocess`]. An ignored class is one that the grid has.
    pub unsafe fn paint(&self, stream: StreamRef, job: &Paint) -> Result<()> {
        // SAFETY: these are the kernels' structs and block, and the caller vouches for the memory.
        unsafe {
            self.best_classes.launch(stream, tiles(job.grid.size), TILE, &job.grid)?;
            self.paint.launch(stream, tiles(job.size), TILE, job)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ptx_suits_jetpack_4_and_takes_these_structs() {
        let text = ptx::VISION.to_str().unwrap();
        assert!(text.contains(".version 6.5") && text.contains(".target sm_52"));
        ptx::assert_takes::<Preprocess>(ptx::VISION, "preprocess");
        ptx::assert_takes::<TopK>(ptx::VISION, "top_k");
        ptx::assert_takes::<Grid>(ptx::VISION, "best_classes");
        ptx::assert_takes::<Paint>(ptx::VISION, "paint");
    }
}
