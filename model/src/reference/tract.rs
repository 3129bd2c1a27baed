//! Everything that touches tract.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use tract_onnx::prelude::{
    self as tract, DatumType, Framework, InferenceFact, InferenceModelExt, IntoRunnable,
    IntoTValue, TValue, TractResult, TypedRunnableModel,
};

use crate::lower::is_replaced_on_cpu;
use crate::onnx::{ModelProto, Node};
use crate::{DataType, Error, Model, Result, Tensor};

const TYPES: [(DataType, DatumType); 12] = [
    (DataType::F16, DatumType::F16),
    (DataType::F32, DatumType::F32),
    (DataType::F64, DatumType::F64),
    (DataType::I8, DatumType::I8),
    (DataType::I16, DatumType::I16),
    (DataType::I32, DatumType::I32),
    (DataType::I64, DatumType::I64),
    (DataType::U8, DatumType::U8),
    (DataType::U16, DatumType::U16),
    (DataType::U32, DatumType::U32),
    (DataType::U64, DatumType::U64),
    (DataType::Bool, DatumType::Bool),
];

pub(super) fn check_operations(model: &ModelProto) -> Result<()> {
    // tract looks at the name alone, and would take a plugin for the operation that it is named after.
    let mut onnx = tract_onnx::onnx();
    super::bf16::register(&mut onnx);
    super::exact::register(&mut onnx, false);
    let names = onnx.op_register.0;
    let domains = ["", "ai.onnx", "ai.onnx.ml", "com.microsoft"];
    let is_function = |node: &Node| {
        model.functions.iter().any(|it| (&it.domain, &it.name) == (&node.domain, &node.op))
    };
    let known = |node: &Node| {
        let is_own = || names.contains_key(&node.op) && domains.contains(&node.domain.as_str());
        is_function(node) || is_replaced_on_cpu(node).unwrap_or_else(is_own)
    };
    let nodes = model.graph.with_subgraphs().into_iter().flat_map(|graph| &graph.nodes);
    let mut seen = BTreeSet::new();
    let missing: Vec<_> = nodes
        .filter(|node| !known(node) && seen.insert(&node.op))
        .map(|node| format!("{} (node {:?})", node.op, node.label()))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::Reference(format!("it has no {}", missing.join(", no "))))
}

/// A model that is ready to run on inputs of certain shapes.
#[derive(Clone)]
pub(super) struct Plan(Arc<TypedRunnableModel>);

impl Plan {
    pub(super) fn new(model: &Model, inputs: &[&Tensor], is_rough: bool) -> Result<Self> {
        check_operations(&model.proto)?;
        let bytes = model.to_onnx_bytes()?;
        guarded(|| {
            let mut onnx = tract_onnx::onnx().with_ignore_value_info(true);
            super::exact::register(&mut onnx, is_rough);
            super::bf16::register(&mut onnx);
            let onnx = onnx.with_ignore_output_shapes(true).with_ignore_output_types(true);
            let mut graph = onnx.model_for_read(&mut bytes.as_slice())?;
            for (index, input) in inputs.iter().enumerate() {
                let fact = InferenceFact::dt_shape(datum_type(input.data_type())?, input.shape());
                graph.set_input_fact(index, fact)?;
            }
            let mut graph = graph.into_typed()?;
            super::barrier::guard(&mut graph, is_rough)?;
            super::barrier::simplify(&mut graph)?;
            Ok(Self(graph.into_optimized()?.into_runnable()?))
        })
    }

    pub(super) fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        guarded(|| {
            let inputs = inputs.iter().map(|input| to_tract(input)).collect::<TractResult<_>>()?;
            self.0.run(inputs)?.iter().map(|output| from_tract(output)).collect()
        })
    }
}

/// tract panics on some graphs that it cannot run.
fn guarded<T>(work: impl FnOnce() -> TractResult<T>) -> Result<T> {
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| Error::Reference(format!("{error:#}"))),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(Error::Reference(format!("tract panicked: {text}")))
        }
    }
}

fn datum_type(data_type: DataType) -> TractResult<DatumType> {
    let pair = TYPES.iter().find(|(ours, _)| *ours == data_type);
    Ok(pair.ok_or_else(|| tract::TractError::msg(format!("it has no {data_type}")))?.1)
}

fn to_tract(tensor: &Tensor) -> TractResult<TValue> {
    let mut copy = tract::Tensor::zero_dt(datum_type(tensor.data_type())?, tensor.shape())?;
    if !tensor.is_empty() {
        copy.as_bytes_mut().copy_from_slice(tensor.as_bytes());
    }
    Ok(copy.into_tvalue())
}

fn from_tract(tensor: &tract::Tensor) -> TractResult<Tensor> {
    // Whatever comes from a shape is symbolic to tract, and i64 to ONNX.
    if tensor.datum_type() == DatumType::TDim {
        return from_tract(tensor.cast_to::<i64>()?.as_ref());
    }
    let theirs = tensor.datum_type().unquantized();
    let pair = TYPES.iter().find(|(_, known)| *known == theirs);
    let pair = pair.ok_or_else(|| tract::TractError::msg(format!("an output holds {theirs:?}")))?;
    let bytes = if tensor.len() == 0 { &[] } else { tensor.as_bytes() };
    Ok(Tensor::from_bytes(pair.0, tensor.shape(), bytes)?)
}
