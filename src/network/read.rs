//! Reading a network, and changing the layers that it has.

use std::collections::HashMap;
use std::ffi::c_char;
use std::{fmt, slice};

use nvinfer_model::{DataType, Tensor};
use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{self as sys, ILayer, ITensor};

use super::Network;
use super::call::{Handle, c_string, call};
use crate::error::{Result, invalid};
use crate::trt::{TensorRt, attempt, data_type};

/// A tensor of the network `'n`.
#[derive(Clone, Copy)]
pub struct Value<'n>(pub(super) Handle<'n, ITensor>);

/// A layer of the network `'n`.
#[derive(Clone, Copy)]
pub struct Layer<'n>(pub(super) Handle<'n, ILayer>);

/// Calls a method of a [`Handle`] that takes nothing, and changes nothing.
macro_rules! ask {
    ($handle:expr, $method:ident) => {
        // SAFETY: a handle's object is live.
        unsafe { $handle.trt.sys().$method($handle.as_ptr()) }
    };
}

/// The objects that a [`Handle`] has by index, with `None` for each gap.
macro_rules! list {
    ($handle:expr, $count:ident, $item:ident) => {{
        let (handle, trt) = ($handle, $handle.trt);
        let item = |index| -> Result<_> {
            // SAFETY: the object is live, and has null or one of its network's at each index.
            Ok(unsafe { Handle::new(trt, trt.sys().$item(handle.as_ptr(), index)?) }.ok())
        };
        (0..ask!(handle, $count)?).map(item).collect::<Result<Vec<_>>>()?.into_iter()
    }};
}

/// # Safety
/// `name` is null or a C string.
unsafe fn text(name: *const c_char) -> Result<String> {
    // SAFETY: the caller vouches for it.
    Ok(unsafe { copy_string(name)? }.to_string_lossy().into_owned())
}

impl Value<'_> {
    /// Its name. TensorRT makes one up for a value that was given none.
    pub fn name(self) -> Result<String> {
        let name = ask!(self.0, ITensor_getName)?;
        // SAFETY: a tensor's name is a C string.
        unsafe { text(name) }
    }

    /// The type of its elements.
    pub fn data_type(self) -> Result<DataType> {
        attempt("work out a type", || Ok(data_type(self.0.trt, ask!(self.0, ITensor_getType)?)))
    }

    /// Its extents, with -1 for those that are known only in a run.
    pub fn shape(self) -> Result<Vec<i64>> {
        attempt("work out a shape", || {
            let dims = ask!(self.0, ITensor_getDimensions)?;
            Ok(dims.extents().ok_or(sys::Error::Refused)?.to_vec())
        })
    }

    pub(super) fn is_input(self) -> Result<bool> {
        Ok(ask!(self.0, ITensor_isNetworkInput)?)
    }

    pub(super) fn is_output(self) -> Result<bool> {
        Ok(ask!(self.0, ITensor_isNetworkOutput)?)
    }

    /// `axes` as the bits that TensorRT takes, if it has them all.
    pub(super) fn mask(self, method: &'static str, axes: &[usize]) -> Result<u32> {
        axes.iter().try_fold(0, |mask, &axis| match 1 << self.axis(method, axis)? {
            bit if mask & bit != 0 => invalid(method, format!("{axes:?} has axis {axis} twice")),
            bit => Ok(mask | bit),
        })
    }

    /// `axis`, if it has it.
    pub(super) fn axis(self, method: &'static str, axis: usize) -> Result<usize> {
        match self.shape()? {
            shape if axis < shape.len() => Ok(axis),
            shape => invalid(method, format!("the shape {shape:?} has no axis {axis}")),
        }
    }
}

impl<'n> Layer<'n> {
    /// Its name, as profiles show it.
    pub fn name(self) -> Result<String> {
        let name = ask!(self.0, ILayer_getName)?;
        // SAFETY: a layer's name is a C string.
        unsafe { text(name) }
    }

    /// Its `LayerType` in NVIDIA's spelling, such as `kCONVOLUTION`.
    pub fn kind(self) -> Result<&'static str> {
        let code = ask!(self.0, ILayer_getType)?;
        Ok(self.0.trt.sys().table().enumerator("LayerType", code).unwrap_or("unknown"))
    }

    /// What it reads. An optional input that it was not given is `None`.
    pub fn inputs(self) -> Result<Vec<Option<Value<'n>>>> {
        Ok(list!(self.0, ILayer_getNbInputs, ILayer_getInput)
            .map(|input| input.map(Value))
            .collect())
    }

    /// What it makes.
    pub fn outputs(self) -> Result<Vec<Value<'n>>> {
        Ok(list!(self.0, ILayer_getNbOutputs, ILayer_getOutput).flatten().map(Value).collect())
    }

    /// Flat copies of a constant's values, or of the kernel and the bias of a convolution or a
    /// deconvolution. Those that it takes as inputs are empty, and other layers give none.
    pub fn weights(self) -> Result<Vec<Tensor>> {
        let (trt, kind) = (self.0.trt, self.kind()?);
        if !["kCONSTANT", "kCONVOLUTION", "kDECONVOLUTION"].contains(&kind) {
            return Ok(Vec::new());
        }
        // SAFETY: the layer is live and of that kind, and its weights last for the build.
        unsafe {
            let all = weights_of(trt, self.0.as_ptr(), kind)?;
            all.into_iter().map(|(_, weights)| copy(trt, weights)).collect()
        }
    }
}

/// The weights of a layer, each with its `WeightsRole`.
///
/// # Safety
/// `layer` is a live layer whose `LayerType` is `kind`.
pub(crate) unsafe fn weights_of(
    trt: TensorRt,
    layer: *mut ILayer,
    kind: &str,
) -> Result<Vec<(&'static str, sys::Weights)>> {
    let trt = trt.sys();
    // SAFETY: the kind tells the class, of which `ILayer` is the only base.
    Ok(unsafe {
        match kind {
            "kCONSTANT" => vec![("kCONSTANT", trt.IConstantLayer_getWeights(layer.cast())?)],
            "kCONVOLUTION" => vec![
                ("kKERNEL", trt.IConvolutionLayer_getKernelWeights(layer.cast())?),
                ("kBIAS", trt.IConvolutionLayer_getBiasWeights(layer.cast())?),
            ],
            "kDECONVOLUTION" => vec![
                ("kKERNEL", trt.IDeconvolutionLayer_getKernelWeights(layer.cast())?),
                ("kBIAS", trt.IDeconvolutionLayer_getBiasWeights(layer.cast())?),
            ],
            "kFULLY_CONNECTED" => vec![
                ("kKERNEL", trt.IFullyConnectedLayer_getKernelWeights(layer.cast())?),
                ("kBIAS", trt.IFullyConnectedLayer_getBiasWeights(layer.cast())?),
            ],
            "kSCALE" => vec![
                ("kSCALE", trt.IScaleLayer_getScale(layer.cast())?),
                ("kSHIFT", trt.IScaleLayer_getShift(layer.cast())?),
            ],
            _ => Vec::new(),
        }
    })
}

/// # Safety
/// `weights` points to as many elements as it says.
unsafe fn copy(trt: TensorRt, weights: sys::Weights) -> Result<Tensor> {
    let (data_type, shape) = (data_type(trt, weights.type_), [weights.count.max(0) as usize]);
    let bytes = match data_type.bytes_for(&shape) {
        // SAFETY: the caller vouches for it.
        Some(size) if !weights.values.is_null() => unsafe {
            slice::from_raw_parts(weights.values, size)
        },
        _ => &[],
    };
    Ok(Tensor::from_bytes(data_type, shape, bytes)?)
}

impl<'n> Network<'n, '_> {
    /// The inputs, in the order in which they were added.
    pub fn inputs(&self) -> Result<Vec<Value<'n>>> {
        let all = list!(self.handle, INetworkDefinition_getNbInputs, INetworkDefinition_getInput);
        Ok(all.flatten().map(Value).collect())
    }

    /// The outputs, in the order in which they were made so.
    pub fn outputs(&self) -> Result<Vec<Value<'n>>> {
        let all = list!(self.handle, INetworkDefinition_getNbOutputs, INetworkDefinition_getOutput);
        Ok(all.flatten().map(Value).collect())
    }

    /// The layers, in the order in which they were added.
    pub fn layers(&self) -> Result<Vec<Layer<'n>>> {
        let all = list!(self.handle, INetworkDefinition_getNbLayers, INetworkDefinition_getLayer);
        Ok(all.flatten().map(Layer).collect())
    }

    /// The value that has this name.
    pub fn value(&self, name: &str) -> Result<Value<'n>> {
        let missing = || invalid("value", format!("the network has no tensor named {name:?}"));
        self.find(name)?.map_or_else(missing, Ok)
    }

    /// Names the layer that makes `value`, for profiles and errors, and gives `value` back.
    pub fn named(&self, name: &str, value: Value<'n>) -> Result<Value<'n>> {
        let Some(layer) = self.maker(value)? else {
            return invalid(
                "named",
                format!("{:?} is an input, which no layer makes", value.name()?),
            );
        };
        call!(self, ILayer_setName(layer.0, &c_string(name)?)).map(|()| value)
    }

    fn maker(&self, value: Value<'n>) -> Result<Option<Layer<'n>>> {
        for layer in self.layers()?.into_iter().rev() {
            if layer.outputs()?.contains(&value) {
                return Ok(Some(layer));
            }
        }
        Ok(None)
    }

    /// The layer that makes `value`, if it is of this `kind`.
    pub(super) fn made_by(&self, value: Value<'n>, kind: &str) -> Result<Option<Layer<'n>>> {
        match self.maker(value)? {
            Some(layer) if layer.kind()? == kind => Ok(Some(layer)),
            _ => Ok(None),
        }
    }

    /// Makes `layer` read `value` in place of its input `index`.
    pub fn replace_input(&self, layer: Layer<'n>, index: usize, value: Value<'n>) -> Result<()> {
        let name = layer.name()?;
        if layer.inputs()?.get(index).is_none_or(Option::is_none) {
            return invalid("replace_input", format!("{name:?} has no input {index}"));
        }
        let feeds_back = layer.kind()? == "kRECURRENCE" && index == 1;
        if !feeds_back && self.depends(value, layer)? {
            return invalid("replace_input", format!("{name:?} would depend on its own output"));
        }
        self.attach(layer.0, index, value)?;
        self.results(layer.0).map(|[]| ())
    }

    /// Whether `value` comes from `layer`, other than through an earlier trip of a loop.
    fn depends(&self, value: Value<'n>, layer: Layer<'n>) -> Result<bool> {
        let mut makers = HashMap::new();
        for maker in self.layers()? {
            makers.extend(maker.outputs()?.into_iter().map(|output| (output.0.as_ptr(), maker)));
        }
        let (mut pending, own) = (vec![value], layer.outputs()?);
        while let Some(value) = pending.pop() {
            if own.contains(&value) {
                return Ok(true);
            }
            if let Some(maker) = makers.remove(&value.0.as_ptr()) {
                let followed = if maker.kind()? == "kRECURRENCE" { 1 } else { usize::MAX };
                pending.extend(maker.inputs()?.into_iter().take(followed).flatten());
            }
        }
        Ok(false)
    }

    pub(super) fn values(&self) -> Result<Vec<Value<'n>>> {
        let mut values = self.inputs()?;
        for layer in self.layers()? {
            values.extend(layer.outputs()?);
        }
        Ok(values)
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Value<'n>>> {
        for value in self.values()? {
            if value.name()? == name {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ptr() == other.0.as_ptr()
    }
}

impl Eq for Value<'_> {}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.name().unwrap_or_default()).finish()
    }
}

impl fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Layer").field(&self.name().unwrap_or_default()).finish()
    }
}
