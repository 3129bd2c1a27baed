//! Quantisation layers. Each is symmetric: its zero point is 0.

use nvinfer_model::DataType;
use nvinfer_sys::Method;

use super::call::call;
use super::{Network, Value};
use crate::error::Result;

impl<'n> Network<'n, '_> {
    /// `x / scale`, rounded to the type `to`. `scale` is a constant: a scalar, or one along `axis`.
    ///
    /// TensorRT 8.5 reports the result's type as FP32, but an output of it is INT8 there too.
    pub fn quantize(
        &self,
        x: Value<'n>,
        scale: Value<'n>,
        axis: Option<usize>,
        to: DataType,
    ) -> Result<Value<'n>> {
        let axis = axis.map(|axis| x.axis("quantize", axis)).transpose()?;
        let layer = if to != DataType::I8 || self.has(Method::INetworkDefinition_addQuantizeV2) {
            call!(self, INetworkDefinition_addQuantizeV2(self.handle, x, scale, to))?
        } else {
            call!(self, INetworkDefinition_addQuantize(self.handle, x, scale))?
        };
        axis.map_or(Ok(()), |axis| call!(self, IQuantizeLayer_setAxis(layer, axis)))?;
        self.result(layer)
    }

    /// `x · scale`, in the type `to`. It undoes [`quantize`](Self::quantize).
    pub fn dequantize(
        &self,
        x: Value<'n>,
        scale: Value<'n>,
        axis: Option<usize>,
        to: DataType,
    ) -> Result<Value<'n>> {
        let axis = axis.map(|axis| x.axis("dequantize", axis)).transpose()?;
        let layer = if to != DataType::F32 || self.has(Method::INetworkDefinition_addDequantizeV2) {
            call!(self, INetworkDefinition_addDequantizeV2(self.handle, x, scale, to))?
        } else {
            call!(self, INetworkDefinition_addDequantize(self.handle, x, scale))?
        };
        axis.map_or(Ok(()), |axis| call!(self, IDequantizeLayer_setAxis(layer, axis)))?;
        self.result(layer)
    }

    /// Quantises each `block` of elements along `axis` by a scale that is found in the run, and gives
    /// the elements and the scales. FP8 scales are themselves quantised, by the scalar `outer_scale`.
    pub fn dynamic_quantize(
        &self,
        x: Value<'n>,
        axis: usize,
        block: usize,
        to: DataType,
        scale_type: DataType,
        outer_scale: Option<Value<'n>>,
    ) -> Result<[Value<'n>; 2]> {
        let axis = x.axis("dynamic_quantize", axis)?;
        let layer = call!(
            self,
            INetworkDefinition_addDynamicQuantize(self.handle, x, axis, block, to, scale_type)
        )?;
        self.attach(layer, 1, outer_scale)?;
        self.results(layer)
    }
}
