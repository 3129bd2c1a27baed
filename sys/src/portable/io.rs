//! An engine's inputs and outputs: by name from 8.5, by index before, and with an implicit batch.

use std::ffi::CString;
use std::ptr::null_mut;

use super::copy_string;
use crate::error::accepted;
use crate::{CUstream_st, Dims64, Error, ICudaEngine, IExecutionContext, Library, Method, Result};

/// An input or output of an engine, in its first optimisation profile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IoTensor {
    /// Its name.
    pub name: CString,
    /// Whether it is an input.
    pub is_input: bool,
    /// Its `DataType`.
    pub data_type: i32,
    /// Its shape, with -1 where that is dynamic. An implicit batch appears as a first axis.
    pub shape: Dims64,
    /// The smallest, the tuned and the largest shape of a dynamic input.
    pub range: Option<[Dims64; 3]>,
    /// Whether its elements are in plain row-major order.
    pub is_linear: bool,
    /// Whether TensorRT wants it in host memory, as it does a shape tensor.
    pub is_on_host: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Addressing {
    Name,
    Index,
    ImplicitBatch,
}

/// The tensors of an engine, and the calls that give them shapes and addresses.
///
/// An `index` is one into [`Io::tensors`]. `addresses` has [`Io::address_count`] entries: those of
/// the tensors in that order, then nulls.
#[derive(Debug)]
pub struct Io {
    trt: &'static Library,
    addressing: Addressing,
    tensors: Vec<IoTensor>,
    address_count: usize,
}

fn is_dynamic(shape: &Dims64) -> bool {
    shape.extents().is_some_and(|extents| extents.contains(&-1))
}

fn with_batch(batch: i64, shape: &Dims64) -> Result<Dims64> {
    shape
        .extents()
        .and_then(|rest| Dims64::new([batch].iter().chain(rest).copied()))
        .ok_or(Error::Refused)
}

/// Asks `query` for the three shapes of a dynamic input.
fn range(
    trt: &Library,
    tensor: &IoTensor,
    query: impl Fn(i32) -> Result<Dims64>,
) -> Result<Option<[Dims64; 3]>> {
    if !tensor.is_input || !is_dynamic(&tensor.shape) {
        return Ok(None);
    }
    let shape = |selector| query(trt.value(&format!("OptProfileSelector::{selector}"))?);
    Ok(Some([shape("kMIN")?, shape("kOPT")?, shape("kMAX")?]))
}

/// # Safety
/// `engine` is live, and has a tensor `index`.
unsafe fn describe_by_name(
    trt: &Library,
    engine: *const ICudaEngine,
    index: i32,
) -> Result<IoTensor> {
    // SAFETY: the caller vouches for both, and the name is the engine's own.
    unsafe {
        let name = trt.ICudaEngine_getIOTensorName(engine, index)?;
        let tensor = IoTensor {
            name: copy_string(name)?,
            is_input: trt.ICudaEngine_getTensorIOMode(engine, name)?
                == trt.value("TensorIOMode::kINPUT")?,
            data_type: trt.ICudaEngine_getTensorDataType(engine, name)?,
            shape: trt.ICudaEngine_getTensorShape(engine, name)?,
            range: None,
            is_linear: trt.ICudaEngine_getTensorFormat(engine, name)?
                == trt.value("TensorFormat::kLINEAR")?,
            is_on_host: trt.ICudaEngine_getTensorLocation(engine, name)?
                == trt.value("TensorLocation::kHOST")?,
        };
        let range =
            range(trt, &tensor, |which| trt.ICudaEngine_getProfileShape(engine, name, 0, which))?;
        Ok(IoTensor { range, ..tensor })
    }
}

/// # Safety
/// `engine` is live, and has a binding `index`.
unsafe fn describe_by_index(
    trt: &Library,
    engine: *const ICudaEngine,
    index: i32,
) -> Result<IoTensor> {
    // SAFETY: the caller vouches for both.
    unsafe {
        let tensor = IoTensor {
            name: copy_string(trt.ICudaEngine_getBindingName(engine, index)?)?,
            is_input: trt.ICudaEngine_bindingIsInput(engine, index)?,
            data_type: trt.ICudaEngine_getBindingDataType(engine, index)?,
            shape: trt.ICudaEngine_getBindingDimensions(engine, index)?,
            range: None,
            is_linear: trt.ICudaEngine_getBindingFormat(engine, index)?
                == trt.value("TensorFormat::kLINEAR")?,
            is_on_host: trt.ICudaEngine_isShapeBinding(engine, index)?
                || trt.ICudaEngine_getLocation(engine, index)?
                    == trt.value("TensorLocation::kHOST")?,
        };
        let range = range(trt, &tensor, |which| {
            trt.ICudaEngine_getProfileDimensions(engine, index, 0, which)
        })?;
        Ok(IoTensor { range, ..tensor })
    }
}

impl Io {
    /// Reads the tensors of `engine`.
    ///
    /// # Safety
    /// `engine` is a live engine of `trt`.
    pub unsafe fn new(trt: &'static Library, engine: *const ICudaEngine) -> Result<Self> {
        // SAFETY: the caller vouches for the engine, and the indices are below its own counts.
        unsafe {
            let implicit = trt.has(Method::IExecutionContext_enqueue)
                && trt.ICudaEngine_hasImplicitBatchDimension(engine)?;
            if !implicit && trt.has(Method::IExecutionContext_enqueueV3) {
                let count = trt.ICudaEngine_getNbIOTensors(engine)?;
                let tensors = (0..count).map(|index| describe_by_name(trt, engine, index));
                let tensors = tensors.collect::<Result<Vec<_>>>()?;
                // `executeV2` reads as many addresses as there are bindings, where those exist.
                let bindings = if trt.has(Method::ICudaEngine_getNbBindings) {
                    trt.ICudaEngine_getNbBindings(engine)?
                } else {
                    count
                };
                let address_count = bindings.max(count).unsigned_abs() as usize;
                return Ok(Io { trt, addressing: Addressing::Name, tensors, address_count });
            }

            // Each profile has its own copy of the bindings.
            let bindings = trt.ICudaEngine_getNbBindings(engine)?;
            let count = bindings / trt.ICudaEngine_getNbOptimizationProfiles(engine)?.max(1);
            let tensors = (0..count).map(|index| describe_by_index(trt, engine, index));
            let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
            if implicit {
                let most = trt.ICudaEngine_getMaxBatchSize(engine)?.into();
                for tensor in &mut tensors {
                    let sample = tensor.shape;
                    tensor.shape = with_batch(if most > 1 { -1 } else { 1 }, &sample)?;
                    let largest = with_batch(most, &sample)?;
                    let range = [with_batch(1, &sample)?, largest, largest];
                    tensor.range = (tensor.is_input && most > 1).then_some(range);
                }
            }
            let addressing = if implicit { Addressing::ImplicitBatch } else { Addressing::Index };
            Ok(Io { trt, addressing, tensors, address_count: bindings.unsigned_abs() as usize })
        }
    }

    /// The inputs and outputs, in the engine's order.
    pub fn tensors(&self) -> &[IoTensor] {
        &self.tensors
    }

    /// The length of an `addresses` argument.
    pub fn address_count(&self) -> usize {
        self.address_count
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
        index: usize,
        shape: &Dims64,
    ) -> Result<()> {
        let (trt, tensor) = (self.trt, &self.tensors[index]);
        // SAFETY: the caller vouches for the context, and the name and index are the engine's.
        accepted(unsafe {
            match self.addressing {
                _ if tensor.range.is_none() => true,
                Addressing::Name => {
                    trt.IExecutionContext_setInputShape(context, tensor.name.as_ptr(), shape)?
                }
                Addressing::Index => {
                    trt.IExecutionContext_setBindingDimensions(context, index as i32, shape)?
                }
                Addressing::ImplicitBatch => true,
            }
        })
    }

    /// The shape of a tensor once the inputs have theirs. `batch` counts only if it is implicit.
    ///
    /// # Safety
    /// `context` is a live context of the engine.
    pub unsafe fn shape(
        &self,
        context: *const IExecutionContext,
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
                    trt.IExecutionContext_getBindingDimensions(context, index as i32)?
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

    /// Enqueues a run on `stream`. `batch` counts only if it is implicit.
    ///
    /// # Safety
    /// `context` is a live context of the engine, whose inputs have their shapes. Each address is
    /// of device memory that is large enough, aligned to 256 bytes, and kept until the run is over.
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
                Addressing::Name => {
                    for (tensor, &address) in self.tensors.iter().zip(addresses) {
                        accepted(trt.IExecutionContext_setTensorAddress(
                            context,
                            tensor.name.as_ptr(),
                            address,
                        )?)?;
                    }
                    trt.IExecutionContext_enqueueV3(context, stream)?
                }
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
    /// As for [`Io::enqueue`]; the inputs are already written.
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

/// The device memory that each context of `engine` needs for activations and scratch.
///
/// # Safety
/// `engine` is a live engine of `trt`.
pub unsafe fn activation_bytes(trt: &Library, engine: *const ICudaEngine) -> Result<u64> {
    // SAFETY: the caller vouches for the engine.
    unsafe {
        if trt.has(Method::ICudaEngine_getDeviceMemorySizeV2) {
            Ok(trt.ICudaEngine_getDeviceMemorySizeV2(engine)?.unsigned_abs())
        } else {
            Ok(trt.ICudaEngine_getDeviceMemorySize(engine)? as u64)
        }
    }
}
