//! TensorRT's network object, which a definition or a parser fills.

use std::cell::OnceCell;

use nvinfer_model::{KeptNode, Model, Rewritten};
use nvinfer_sys::portable::{self, Typing};
use nvinfer_sys::{IBuilder, ILayer, INetworkDefinition, ITensor, Owned};

use crate::error::Result;
use crate::plan::StoredTensor;
use crate::trt::{TensorRt, attempt, data_type};

/// A model that is ready for the parser, and what was done to it.
pub(crate) struct Prepared {
    pub model: Model,
    pub rewritten: Vec<Rewritten>,
    /// The nodes that stay in FP32 although the precision is lower.
    pub kept: Vec<KeptNode>,
}

/// A network and its builder. A parser borrows this, and is kept until the build is over.
pub(crate) struct RawNetwork {
    pub trt: TensorRt,
    // Before the builder, which must outlive it.
    definition: Owned<INetworkDefinition>,
    builder: Owned<IBuilder>,
    /// The model that a definition parsed.
    pub parsed: OnceCell<Prepared>,
    pub implicit_batch: bool,
    pub strongly_typed: bool,
}

impl RawNetwork {
    pub fn new(trt: TensorRt, typing: Typing) -> Result<Self> {
        attempt("create a builder", || {
            let builder = trt.sys().create_builder()?;
            // SAFETY: the builder is live, and is dropped after the network.
            let definition =
                unsafe { portable::create_network(trt.sys(), builder.as_ptr(), typing)? };
            Ok(RawNetwork {
                trt,
                definition,
                builder,
                parsed: OnceCell::new(),
                implicit_batch: typing == Typing::ImplicitBatch,
                strongly_typed: typing == Typing::Strong,
            })
        })
    }

    /// Whether the builder chooses its types, within the precision flags.
    pub fn takes_flags(&self) -> bool {
        self.trt.capabilities().precision_flags && !self.strongly_typed
    }

    pub fn as_ptr(&self) -> *mut INetworkDefinition {
        self.definition.as_ptr()
    }

    pub fn builder(&self) -> *mut IBuilder {
        self.builder.as_ptr()
    }

    /// The layers that it owns, each with its `LayerType`, which is empty if the table lacks it.
    pub fn layers(&self) -> Result<Vec<(*mut ILayer, &'static str)>> {
        let (trt, network) = (self.trt.sys(), self.as_ptr());
        // SAFETY: the network is live, and owns a layer at each index below its count.
        unsafe {
            let describe = |index| {
                let layer = trt.INetworkDefinition_getLayer(network, index)?;
                let kind = trt.table().enumerator("LayerType", trt.ILayer_getType(layer)?);
                Ok((layer, kind.unwrap_or_default()))
            };
            (0..trt.INetworkDefinition_getNbLayers(network)?).map(describe).collect()
        }
    }

    /// The inputs and the outputs.
    pub fn tensors(&self) -> Result<[Vec<StoredTensor>; 2]> {
        let (trt, network) = (self.trt.sys(), self.as_ptr());
        // SAFETY: the network is live, and owns a tensor at each index below its count.
        unsafe {
            let inputs = (0..trt.INetworkDefinition_getNbInputs(network)?)
                .map(|index| self.describe(trt.INetworkDefinition_getInput(network, index)?));
            let outputs = (0..trt.INetworkDefinition_getNbOutputs(network)?)
                .map(|index| self.describe(trt.INetworkDefinition_getOutput(network, index)?));
            // An output that shapes are also computed from is an ordinary one to the caller.
            let outputs = outputs.map(|output| Ok(StoredTensor { shape_tensor: false, ..output? }));
            Ok([inputs.collect::<Result<_>>()?, outputs.collect::<Result<_>>()?])
        }
    }

    /// # Safety
    /// `tensor` is one of this network's.
    unsafe fn describe(&self, tensor: *const ITensor) -> Result<StoredTensor> {
        let trt = self.trt.sys();
        let batch: &[i64] = if self.implicit_batch { &[-1] } else { &[] };
        // SAFETY: the caller vouches for the tensor, which returns a C string.
        unsafe {
            Ok(StoredTensor {
                name: portable::copy_string(trt.ITensor_getName(tensor)?)?
                    .to_string_lossy()
                    .into_owned(),
                data_type: data_type(self.trt, trt.ITensor_getType(tensor)?).to_string(),
                shape: trt
                    .ITensor_getDimensions(tensor)?
                    .extents()
                    .map(|extents| [batch, extents].concat()),
                axes: Vec::new(),
                shape_tensor: !self.implicit_batch && trt.ITensor_isShapeTensor(tensor)?,
            })
        }
    }
}
