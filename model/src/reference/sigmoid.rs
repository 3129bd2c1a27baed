//! A sigmoid that is accurate in its tails.
//!
//! tract's is off by up to 5e-7, which is a relative error of 1e-3 in a mask that is nearly empty.

use tract_onnx::Onnx;
use tract_onnx::prelude::{DatumType, Tensor, TractResult};
use tract_onnx::tract_core::ops::element_wise::ElementWiseMiniOp;
use tract_onnx::tract_hir::ops::element_wise::ElementWiseOp;
use tract_onnx::tract_hir::ops::expandable::expand;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Sigmoid;

impl ElementWiseMiniOp for Sigmoid {
    fn name(&self) -> String {
        "AccurateSigmoid".to_owned()
    }

    fn eval_in_place(&self, tensor: &mut Tensor, _: Option<DatumType>) -> TractResult<()> {
        let mut wide = tensor.cast_to::<f64>()?.into_owned();
        for x in wide.try_as_plain_ram_mut()?.as_slice_mut::<f64>()? {
            *x = 1.0 / (1.0 + (-*x).exp());
        }
        *tensor = wide.cast_to_dt(tensor.datum_type())?.into_owned();
        Ok(())
    }
}

pub(super) fn register(onnx: &mut Onnx) {
    let register = &mut onnx.op_register;
    register.insert("Sigmoid", |_, _| Ok((expand(ElementWiseOp(Box::new(Sigmoid))), vec![])));
}
