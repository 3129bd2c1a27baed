//! Networks that are defined layer by layer, with TensorRT's own layers.
//!
//! A [`Definition`] is a closure that adds layers to a [`Network`]. A [`Builder`](crate::Builder)
//! builds it as it does a model.
//!
//! ```no_run
//! use nvinfer::network::{Activation, Definition, Weights, Window};
//! use nvinfer::{Builder, DataType};
//!
//! let kernel = vec![0.1_f32; 16 * 3 * 3 * 3];
//! let definition = Definition::new(|net| {
//!     let image = net.input("image", DataType::F32, &[-1, 3, 224, 224])?;
//!     let kernel = Weights::borrowed([16, 3, 3, 3], &kernel)?;
//!     let features = net.convolution(image, kernel, None, &Window::new().padding([1, 1]))?;
//!     net.output("features", net.activation(features, Activation::Relu)?)
//! });
//! let engine = Builder::new().max_batch_size(8).build(&definition)?;
//! # Ok::<(), nvinfer::Error>(())
//! ```
//!
//! A value belongs to its network, so it cannot be used in another:
//!
//! ```compile_fail
//! # use nvinfer::{DataType, Result, network::Network};
//! fn mix(first: &Network, second: &Network) -> Result<()> {
//!     second.output("y", first.input("x", DataType::F32, &[4])?)
//! }
//! ```
//!
//! Nor can it outlive the closure:
//!
//! ```compile_fail,E0521
//! # use nvinfer::{DataType, network::{Definition, Value}};
//! # use std::cell::Cell;
//! thread_local!(static KEPT: Cell<Option<Value<'static>>> = Cell::new(None));
//! Definition::new(|net| {
//!     KEPT.set(Some(net.input("x", DataType::F32, &[4])?));
//!     Ok(())
//! });
//! ```
//!
//! TensorRT reads weights when it builds, so borrowed ones cannot be the closure's own:
//!
//! ```compile_fail,E0597
//! # use nvinfer::network::{Definition, Weights};
//! Definition::new(|net| {
//!     let values = vec![1.0_f32; 4];
//!     net.output("y", net.constant(Weights::borrowed([4], &values)?)?)
//! });
//! ```
//!
//! Nor can they be changed or freed before the build:
//!
//! ```compile_fail,E0502
//! # use nvinfer::network::{Definition, Weights};
//! let mut values = vec![1.0_f32; 4];
//! let definition =
//!     Definition::new(|net| net.output("y", net.constant(Weights::borrowed([4], &values)?)?));
//! values.clear();
//! nvinfer::Builder::new().build_plan(&definition);
//! ```

mod arrange;
mod biases;
mod call;
mod control;
mod definition;
mod index;
mod math;
mod nvidia_parser;
pub(crate) mod onnx;
mod plugin;
mod quantize;
mod raw;
mod read;
mod rnn;
mod sample;
mod transformer;
mod trips;
mod weights;
mod window;

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

pub use arrange::{Extents, Fill, OutOfBounds};
use call::{Handle, Trace, c_string, call, dims};
pub use control::{Direction, Loop, Recurrence};
pub use definition::Definition;
pub(crate) use definition::{Define, Hooks};
pub use index::{BoxFormat, Gather, Rank, Scatter, Suppression};
pub use math::{Activation, Binary, Operand, Reduction, Scaling, Unary};
pub use nvidia_parser::{NvidiaParser, UffInputOrder};
use nvinfer_model::{DataType, Model, Tensor};
use nvinfer_sys::{INetworkDefinition, Method};
use onnx::Parsed;
pub(crate) use raw::{Prepared, RawNetwork};
pub(crate) use read::weights_of;
pub use read::{Layer, Value};
pub use rnn::{Cell, Gate, Rnn};
pub use sample::{Coordinates, Interpolation, Resize, Rounding};
pub use transformer::{Collective, Experts, Mask};
pub use weights::Weights;
pub use window::{PaddingMode, Pooling, Window};

use crate::error::{Result, invalid};

/// A lifetime that can neither grow nor shrink, so that no other is taken for it.
type Exactly<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// A network under construction. `'n` marks its values, and `'w` is how long borrowed weights live.
///
/// Each method that adds a layer has TensorRT check it at once. A layer or a choice that the loaded
/// version lacks gives [`Error::Unsupported`](crate::Error::Unsupported). Axes count from 0, with the
/// batch. Operands that are broadcast must have the same rank.
pub struct Network<'n, 'w> {
    raw: &'n RawNetwork,
    handle: Handle<'n, INetworkDefinition>,
    prepare: definition::Prepare,
    kept: RefCell<Kept<'n>>,
    loops: RefCell<Vec<trips::Trips<'n>>>,
    /// Only when the cache needs a key.
    trace: Option<RefCell<Trace>>,
    weights: Exactly<'w>,
}

/// What TensorRT points into until the build is over.
#[derive(Default)]
pub(crate) struct Kept<'n> {
    tensors: Vec<Tensor>,
    parts: biases::Parts,
    parsed: Option<Parsed<'n>>,
    plugins: Vec<crate::plugin::build::Instance>,
}

impl<'n, 'w> Network<'n, 'w> {
    /// Adds an input. An extent of -1 is dynamic: see [`Builder::shapes`](crate::Builder::shapes).
    pub fn input(&self, name: &str, data_type: DataType, shape: &[i64]) -> Result<Value<'n>> {
        self.check_free("input", name, None)?;
        let (name, shape) = (c_string(name)?, dims(shape)?);
        call!(self, INetworkDefinition_addInput(self.handle, &name, data_type, &shape)).map(Value)
    }

    /// Makes `value` an output, under `name`.
    pub fn output(&self, name: &str, value: Value<'n>) -> Result<()> {
        // The first form of the layer calls its result FP32.
        let is_int8 = !self.has(Method::INetworkDefinition_addQuantizeV2)
            && self.made_by(value, "kQUANTIZE")?.is_some();
        // Renaming one of these would take its present name from the engine.
        let value =
            if value.is_input()? || value.is_output()? { self.identity(value)? } else { value };
        self.check_free("output", name, Some(value))?;
        let data_type = if is_int8 { DataType::I8 } else { value.data_type()? };
        call!(self, ITensor_setName(value.0, &c_string(name)?))?;
        call!(self, INetworkDefinition_markOutput(self.handle, value))?;
        if self.raw.takes_flags() {
            // Where the builder chooses types, it would make this FP32.
            call!(self, ITensor_setType(value.0, data_type))?;
        }
        Ok(())
    }

    /// Makes an output an ordinary value again.
    pub fn remove_output(&self, value: Value<'n>) -> Result<()> {
        if !value.is_output()? {
            return invalid("remove_output", format!("{:?} is not an output", value.name()?));
        }
        call!(self, INetworkDefinition_unmarkOutput(self.handle, value))
    }

    /// Fills an empty network with `model`, through NVIDIA's ONNX parser, to be read and extended.
    ///
    /// The model is not rewritten, so that its tensors keep their names. To have its batch, its
    /// precision and the rewrites applied, pass what [`Builder::convert`] makes of it.
    ///
    /// ```no_run
    /// # use nvinfer::{Builder, Model, network::Definition};
    /// let model = Model::open("resnet18.onnx")?;
    /// let definition = Definition::new(|net| {
    ///     net.parse(&model)?;
    ///     let logits = net.value("logits")?;
    ///     net.remove_output(logits)?;
    ///     net.output("probabilities", net.softmax(logits, 1)?)
    /// });
    /// # Ok::<(), nvinfer::Error>(())
    /// ```
    ///
    /// [`Builder::convert`]: crate::Builder::convert
    pub fn parse(&self, model: &Model) -> Result<()> {
        if self.kept.borrow().parsed.is_some()
            || !self.layers()?.is_empty()
            || !self.inputs()?.is_empty()
        {
            return invalid("parse", "the network is not empty: parse first, and then add to it");
        }
        // Even a parser that fails is kept: it owns the weights of the layers that it did add.
        let mut kept = self.kept.borrow_mut();
        let parser = kept.parsed.insert(Parsed::new(self.raw)?);
        let prepared = (self.prepare)(model)?;
        let model = &self.raw.parsed.get_or_init(|| prepared).model;
        parser.parse(model)?;
        drop(kept);
        self.trace_parsed(model)
    }

    /// Adds a constant.
    pub fn constant(&self, weights: impl Into<Weights<'w>>) -> Result<Value<'n>> {
        let weights = weights.into();
        let shape = dims(weights.shape())?;
        self.result(call!(self, INetworkDefinition_addConstant(self.handle, &shape, weights))?)
    }

    fn check_free(&self, method: &'static str, name: &str, own: Option<Value<'n>>) -> Result<()> {
        match self.find(name)? {
            Some(holder) if Some(holder) != own => {
                invalid(method, format!("the network has a tensor named {name:?} already"))
            }
            _ => Ok(()),
        }
    }

    fn has(&self, method: Method) -> bool {
        self.raw.trt.sys().has(method)
    }
}

impl fmt::Debug for Network<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("layers", &self.layers()).finish_non_exhaustive()
    }
}
