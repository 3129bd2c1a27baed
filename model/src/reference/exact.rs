//! Functions of one element, computed in `f64`.
//!
//! tract lacks some, and its others are off by up to 5e-7. That is a relative error of 1e-3 in the
//! sigmoid of a mask that is nearly empty.

use tract_onnx::Onnx;
use tract_onnx::prelude::{DatumType, Tensor, TractResult};
use tract_onnx::tract_core::ops::element_wise::ElementWiseMiniOp;
use tract_onnx::tract_hir::ops::element_wise::ElementWiseOp;
use tract_onnx::tract_hir::ops::expandable::expand;

type Function = fn(f64) -> f64;

/// By the names that both ONNX and tract give them.
const FUNCTIONS: [(&str, Function); 6] = [
    ("Erf", libm::erf),
    ("Expm1", f64::exp_m1),
    ("Log1p", f64::ln_1p),
    ("Sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
    ("Softplus", |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
    ("Tanh", f64::tanh),
];

/// An index into [`FUNCTIONS`].
#[derive(Clone, Debug, PartialEq, Eq)]
struct Exact(usize);

impl ElementWiseMiniOp for Exact {
    fn name(&self) -> String {
        format!("Exact{}", FUNCTIONS[self.0].0)
    }

    fn eval_in_place(&self, tensor: &mut Tensor, _: Option<DatumType>) -> TractResult<()> {
        let (mut wide, function) = (tensor.cast_to::<f64>()?.into_owned(), FUNCTIONS[self.0].1);
        for x in wide.try_as_plain_ram_mut()?.as_slice_mut::<f64>()? {
            *x = function(*x);
        }
        *tensor = wide.cast_to_dt(tensor.datum_type())?.into_owned();
        Ok(())
    }
}

pub(super) fn named(name: &str) -> Option<Box<dyn ElementWiseMiniOp>> {
    Some(Box::new(Exact(FUNCTIONS.iter().position(|(known, _)| *known == name)?)))
}

pub(super) fn register(onnx: &mut Onnx, only_missing: bool) {
    for (name, _) in FUNCTIONS {
        if only_missing && onnx.op_register.0.contains_key(name) {
            continue;
        }
        onnx.op_register.insert(name, |_, node| {
            let function = named(&node.op_type).expect("it is registered under this name");
            Ok((expand(ElementWiseOp(function)), vec![]))
        });
    }
}
