//! Running a context: with tensors by name from 8.5, by index before, and with an implicit batch.

use std::ptr::null_mut;

use super::tensors::Reader;
use super::{IoTensor, copy_string};
use crate::error::accepted;
use crate::{CUstream_st, Dims64, ICudaEngine, IExecutionContext, Library, Method, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Addressing {
    Name,
    Index,
    ImplicitBatch,
}

/// The tensors of an engine, and the calls that give them shapes and addresses.
///
/// An `index` is one into [`Io::tensors`], and a `profile` is the optimisation profile that the
/// context has. `addresses` has [`Io::address_count`] entries: each tensor's at its
/// [`Io::binding`], and nulls.
#[derive(Debug)]
pub struct Io {
    trt: &'static Library,
    addressing: Addressing,
    tensors: Vec<IoTensor>,
    aliases: Vec<Option<usize>>,
    profile_count: usize,
    address_count: usize,
}

impl Io {
    /// Reads the tensors of `engine`.
    ///
    /// # Safety
    /// `engine` is a live engine of `trt`.
    pub unsafe fn new(trt: &'static Library, engine: *const ICudaEngine) -> Result<Self> {
        // SAFETY: the caller vouches for the engine, and the indices are below its own counts.
        unsafe {
            let profiles = trt.ICudaEngine_getNbOptimizationProfiles(engine)?.max(1);
            let implicit = trt.has(Method::IExecutionContext_enqueue)
                && trt.ICudaEngine_hasImplicitBatchDimension(engine)?;
            let addressing = match trt.has(Method::IExecutionContext_enqueueV3) {
                _ if implicit => Addressing::ImplicitBatch,
                true => Addressing::Name,
                false => Addressing::Index,
            };
            // `executeV2` reads as many addresses as there are bindings, where those exist.
            let bindings = match trt.has(Method::ICudaEngine_getNbBindings) {
                true => trt.ICudaEngine_getNbBindings(engine)?,
                false => 0,
            };
            let count = match addressing {
                Addressing::Name => trt.ICudaEngine_getNbIOTensors(engine)?,
                _ => bindings / profiles,
            };
            let reader = Reader { trt, engine, profiles, count };
            let describe = |index| match addressing {
                Addressing::Name => reader.by_name(index),
                _ => reader.by_index(index),
            };
            let mut tensors = (0..count).map(describe).collect::<Result<Vec<_>>>()?;
            if implicit {
                let most = trt.ICudaEngine_getMaxBatchSize(engine)?.into();
                tensors.iter_mut().try_for_each(|tensor| tensor.add_batch(most))?;
            }
            let [profile_count, address_count] =
                [profiles, bindings.max(count)].map(|count| count.unsigned_abs() as usize);
            let alias = |output: &IoTensor| {
                if output.is_input || !trt.has(Method::ICudaEngine_getAliasedInputTensor) {
                    return Ok(None);
                }
                let name = trt.ICudaEngine_getAliasedInputTensor(engine, output.name.as_ptr())?;
                let name = copy_string(name).ok();
                Ok(tensors.iter().position(|it| it.is_input && Some(&it.name) == name.as_ref()))
            };
            let aliases = tensors.iter().map(alias).collect::<Result<_>>()?;
            Ok(Io { trt, addressing, tensors, aliases, profile_count, address_count })
        }
    }

    /// The inputs and outputs, in the engine's order.
    pub fn tensors(&self) -> &[IoTensor] {
        &self.tensors
    }

    /// The input that the output `index` updates in place, as a KV cache's does. TensorRT requires
    /// the two to have one address.
    pub fn aliased_input(&self, index: usize) -> Option<usize> {
        self.aliases[index]
    }

    /// The number of optimisation profiles, which is at least 1.
    pub fn profile_count(&self) -> usize {
        self.profile_count
    }

    /// Whether a context must have an optimisation profile before it can run.
    pub fn needs_profile(&self) -> bool {
        let varies = |tensor: &IoTensor| {
            !tensor.ranges.is_empty() || tensor.is_input && tensor.is_shape_tensor
        };
        !self.has_implicit_batch() && (self.profile_count > 1 || self.tensors.iter().any(varies))
    }

    /// The length of an `addresses` argument.
    pub fn address_count(&self) -> usize {
        self.address_count
    }

    /// A tensor's place in `addresses`. Before TensorRT 10 each profile has its own places.
    pub fn binding(&self, profile: usize, index: usize) -> usize {
        let count = self.tensors.len();
        if self.address_count > count { profile * count + index } else { index }
    }

    /// Whether the batch size is an argument of the launch, and so must be the same for all inputs.
    pub fn has_implicit_batch(&self) -> bool {
        self.addressing == Addressing::ImplicitBatch
    }

    /// Sets the shape of an input, if it is dynamic.
    ///
    /// # Safety
    /// `context` is a live context of the engine, with no work in flight.
    pub unsafe fn set_shape(
        &self,
        context: *mut IExecutionContext,
        profile: usize,
        index: usize,
        shape: &Dims64,
    ) -> Result<()> {
        let (trt, tensor) = (self.trt, &self.tensors[index]);
        // SAFETY: the caller vouches for the context, and the name and index are the engine's.
        accepted(unsafe {
            match self.addressing {
                _ if tensor.ranges.is_empty() => true,
                Addressing::Name => {
                    trt.IExecutionContext_setInputShape(context, tensor.name.as_ptr(), shape)?
                }
                Addressing::Index => {
                    let binding = self.binding(profile, index) as i32;
                    trt.IExecutionContext_setBindingDimensions(context, binding, shape)?
                }
                Addressing::ImplicitBatch => true,
            }
        })
    }

    /// Gives a shape tensor its place on the host. An input's values are read from there. An
    /// output's, which comes after all inputs, are there once the next run is over.
    ///
    /// # Safety
    /// `context` is a live context of the engine, with no work in flight. `values` has room for the
    /// tensor, is aligned to 256 bytes, and is left alone until it is replaced or the context gone.
    pub unsafe fn set_shape_tensor(
        &self,
        context: *mut IExecutionContext,
        profile: usize,
        index: usize,
        values: *mut u8,
    ) -> Result<()> {
        let (trt, tensor) = (self.trt, &self.tensors[index]);
        let binding = self.binding(profile, index) as i32;
        // SAFETY: the caller vouches for all of it. Before 8.5 every shape tensor has 32 bits.
        accepted(unsafe {
            if self.addressing == Addressing::Name {
                // By way of no address, so that shapes from the old values there are not kept.
                let name = tensor.name.as_ptr();
                trt.IExecutionContext_setTensorAddress(context, name, null_mut())?
                    && trt.IExecutionContext_setTensorAddress(context, name, values)?
            } else if tensor.is_input {
                trt.IExecutionContext_setInputShapeBinding(context, binding, values.cast())?
            } else {
                trt.IExecutionContext_getShapeBinding(context, binding, values.cast())?
            }
        })
    }

    /// The shape of a tensor once the inputs have theirs, with -1 where the data decides. `batch`
    /// counts only if it is implicit.
    ///
    /// # Safety
    /// `context` is a live context of the engine.
    pub unsafe fn shape(
        &self,
        context: *const IExecutionContext,
        profile: usize,
        index: usize,
        batch: i32,
    ) -> Result<Dims64> {
        let (trt, tensor) = (self.trt, &self.tensors[index]);
        // SAFETY: the caller vouches for the context, and the name and index are the engine's.
        let shape = unsafe {
            match self.addressing {
                Addressing::Name => {
                    trt.IExecutionContext_getTensorShape(context, tensor.name.as_ptr())?
                }
                Addressing::Index => {
                    let binding = self.binding(profile, index) as i32;
                    trt.IExecutionContext_getBindingDimensions(context, binding)?
                }
                Addressing::ImplicitBatch => {
                    let mut shape = tensor.shape;
                    shape.d[0] = batch.into();
                    shape
                }
            }
        };
        accepted(shape.extents().is_some()).map(|()| shape)
    }

    /// Tells the context where the tensors are, on the versions that keep that from run to run.
    ///
    /// # Safety
    /// `context` is a live context of the engine. Each address is of device memory that is large
    /// enough, aligned to 256 bytes, and kept for each run that is given it; or it is null, for an
    /// output with an allocator. Before 8.5, layers may read a shape tensor's values at its address
    /// here too.
    pub unsafe fn set_addresses(
        &self,
        context: *mut IExecutionContext,
        profile: usize,
        addresses: &[*mut u8],
    ) -> Result<()> {
        assert_eq!(addresses.len(), self.address_count);
        for (tensor, &address) in self.tensors.iter().zip(&addresses[self.binding(profile, 0)..]) {
            if self.addressing == Addressing::Name && !tensor.is_shape_tensor && !address.is_null()
            {
                let name = tensor.name.as_ptr();
                // SAFETY: the caller vouches for both, and the name is the engine's.
                accepted(unsafe {
                    self.trt.IExecutionContext_setTensorAddress(context, name, address)?
                })?;
            }
        }
        Ok(())
    }

    /// Enqueues a run on `stream`. `batch` counts only if it is implicit.
    ///
    /// # Safety
    /// `context` is a live context of the engine, whose inputs have their shapes, and its shape
    /// tensors their places. `addresses` are those of its last [`Io::set_addresses`].
    pub unsafe fn enqueue(
        &self,
        context: *mut IExecutionContext,
        addresses: &[*mut u8],
        batch: i32,
        stream: *mut CUstream_st,
    ) -> Result<()> {
        assert_eq!(addresses.len(), self.address_count);
        let (trt, list) = (self.trt, addresses.as_ptr());
        // SAFETY: the caller vouches for all of it.
        accepted(unsafe {
            match self.addressing {
                Addressing::Name => trt.IExecutionContext_enqueueV3(context, stream)?,
                Addressing::Index => {
                    trt.IExecutionContext_enqueueV2(context, list, stream, null_mut())?
                }
                Addressing::ImplicitBatch => {
                    trt.IExecutionContext_enqueue(context, batch, list, stream, null_mut())?
                }
            }
        })
    }

    /// Runs on a stream of TensorRT's own, and waits. Only this honours `setDebugSync`.
    ///
    /// # Safety
    /// As for [`Io::enqueue`], with no shape tensor and no allocator; the inputs are already written.
    pub unsafe fn execute(
        &self,
        context: *mut IExecutionContext,
        addresses: &[*mut u8],
        batch: i32,
    ) -> Result<()> {
        assert_eq!(addresses.len(), self.address_count);
        // SAFETY: the caller vouches for all of it.
        accepted(unsafe {
            if self.has_implicit_batch() {
                self.trt.IExecutionContext_execute(context, batch, addresses.as_ptr())?
            } else {
                self.trt.IExecutionContext_executeV2(context, addresses.as_ptr())?
            }
        })
    }
}
