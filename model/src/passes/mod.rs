//! Passes over a model. Each works on a copy, so that an error leaves the model as it was.

mod batch;
mod biases;
pub(crate) mod editor;
mod fp16;
mod int8;
pub(crate) mod interface;
mod join;
mod opset;
pub(crate) mod order;
mod reductions;
pub(crate) mod rewrite;
pub(crate) mod scopes;
mod sigmoid;
mod split_products;
mod suppression;

use std::sync::Arc;

pub use self::fp16::{Fp16Report, HalfOptions, KeepReason, KeptNode};
pub use self::int8::{CalibrationCache, Int8Report};
pub use self::rewrite::{Rewrite, Rewritten};
use crate::onnx::ModelProto;
use crate::{Model, Result};

impl Model {
    /// Runs `pass` on a copy whose nodes are in order and whose tensors each have a name of their
    /// own, and takes that copy if all goes well.
    pub(crate) fn edit<T>(&mut self, pass: impl FnOnce(&mut ModelProto) -> Result<T>) -> Result<T> {
        let mut proto = ModelProto::clone(&self.proto);
        order::sort(&mut proto.graph)?;
        scopes::separate(&mut proto.graph);
        // Until version 4 of the format every weight had to be an input too, and no engine lets
        // a caller replace one.
        proto.graph.inputs = proto.graph.true_inputs().cloned().collect();
        proto.ir_version = proto.ir_version.max(4);
        let result = pass(&mut proto)?;
        self.proto = Arc::new(proto);
        Ok(result)
    }
}
