//! What a plugin is given to run with. Reading it allocates nothing.

use std::fmt;

use cudarc::driver::sys::{CUdeviceptr, CUstream};
use nvinfer_model::DataType;
use nvinfer_sys::plugin::tensor_desc;
use nvinfer_sys::{MAX_DIMS, PluginTensorDesc};

use crate::trt::{TensorRt, data_type};

/// The type and the shape of a plugin's input or output. Its elements are in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    data_type: DataType,
    rank: usize,
    extents: [usize; MAX_DIMS],
    scale: f32,
}

impl Layout {
    /// # Safety
    /// `all` is an array that `trt` gave to a plugin, with more than `index` elements.
    pub(super) unsafe fn read(trt: TensorRt, all: *const PluginTensorDesc, index: usize) -> Self {
        // SAFETY: the caller vouches for it.
        let desc = unsafe { tensor_desc(trt.sys(), all, index) };
        let (given, mut extents) = (desc.dims.extents().unwrap_or_default(), [0; MAX_DIMS]);
        for (ours, &theirs) in extents.iter_mut().zip(given) {
            *ours = theirs.try_into().unwrap_or(0);
        }
        Layout {
            data_type: data_type(trt, desc.type_),
            rank: given.len(),
            extents,
            scale: desc.scale,
        }
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Its extents.
    pub fn shape(&self) -> &[usize] {
        &self.extents[..self.rank]
    }

    /// The number of its elements, which may be 0.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// What one step of an `I8` element is worth.
    pub fn scale(&self) -> f32 {
        self.scale
    }
}

/// A plugin's input or output in one run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it is on the GPU.
    pub address: CUdeviceptr,
    /// What is there.
    pub layout: Layout,
}

/// The buffers and the stream of one call of [`Plugin::enqueue`](super::Plugin::enqueue). The
/// buffers are for the work that is put on the stream during that call.
pub struct Run<'a> {
    pub(super) trt: TensorRt,
    /// The inputs and the outputs. Each array has a description for each address.
    pub(super) sides: [(*const PluginTensorDesc, &'a [*const u8]); 2],
    pub(super) workspace: CUdeviceptr,
    pub(super) stream: CUstream,
}

impl Run<'_> {
    /// An input, which must not be written to. It panics unless `index` is below the plugin's count.
    pub fn input(&self, index: usize) -> Buffer {
        self.buffer(0, index)
    }

    /// An output. It panics unless `index` is below the plugin's count.
    pub fn output(&self, index: usize) -> Buffer {
        self.buffer(1, index)
    }

    fn buffer(&self, side: usize, index: usize) -> Buffer {
        let (descriptions, addresses) = self.sides[side];
        let address = addresses[index].addr() as CUdeviceptr;
        // SAFETY: there is an address at this index, and so a description.
        Buffer { address, layout: unsafe { Layout::read(self.trt, descriptions, index) } }
    }

    /// The scratch memory that [`Plugin::workspace`](super::Plugin::workspace) asked for.
    pub fn workspace(&self) -> CUdeviceptr {
        self.workspace
    }

    /// The stream to launch on.
    pub fn stream(&self) -> CUstream {
        self.stream
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |side: usize| {
            Vec::from_iter((0..self.sides[side].1.len()).map(|index| self.buffer(side, index)))
        };
        let mut run = f.debug_struct("Run");
        run.field("inputs", &side(0)).field("outputs", &side(1)).finish_non_exhaustive()
    }
}
