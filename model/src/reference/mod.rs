//! Running a model on the CPU.

mod barrier;
mod bf16;
mod exact;
mod operands;
mod prepare;
mod tract;

use std::fmt;
use std::sync::{Mutex, PoisonError};

use self::tract::Plan;
use crate::info::show_shape;
use crate::passes::order::prune;
use crate::{Dim, Error, Model, Result, Tensor, TensorInfo};

/// Runs a [`Model`] on the CPU, to give the answers that an engine is compared with.
///
/// The first run with each set of input shapes prepares the graph for them, and takes longer. So
/// does a run with new values in an input that gives axes, sizes or a condition.
///
/// ```
/// use nvinfer_model::{DataType, GraphBuilder, Reference, Tensor};
///
/// let mut graph = GraphBuilder::new();
/// let x = graph.input("x", DataType::F32, ["n"]);
/// let y = graph.relu(x);
/// graph.output("y", y);
/// let reference = Reference::new(&graph.finish()?)?;
/// let outputs = reference.run([("x", &Tensor::vector(vec![-1.0_f32, 2.0]))])?;
/// assert_eq!(outputs[0].1.as_slice::<f32>()?, [0.0, 2.0]);
/// # Ok::<(), nvinfer_model::Error>(())
/// ```
pub struct Reference {
    model: Model,
    inputs: Vec<TensorInfo>,
    /// For each input, whether axes, sizes or conditions are computed from its values.
    operands: Vec<bool>,
    /// Whether tract's own approximations of functions will do.
    is_rough: bool,
    /// The plan of the last run, and what it was made for.
    last: Mutex<Option<(Vec<Premise>, Plan)>>,
}

/// What a plan takes an input to be.
#[derive(PartialEq)]
enum Premise {
    Shape(Vec<usize>),
    Values(Tensor),
}

impl Reference {
    /// Takes a model. Fails, naming them all, if it has operations that the reference lacks.
    pub fn new(model: &Model) -> Result<Self> {
        let mut model = model.clone();
        model.raise_opset()?;
        let operands = model.edit(|proto| {
            prune(&mut proto.graph);
            Ok(operands::find(proto))
        })?;
        tract::check_operations(&model.proto)?;
        Ok(Self {
            inputs: model.inputs(),
            model,
            operands,
            is_rough: false,
            last: Mutex::new(None),
        })
    }

    pub(crate) fn rough(self) -> Self {
        Self { is_rough: true, ..self }
    }

    /// Runs the model on one tensor for each input, and gives its outputs in the model's order.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<Vec<(String, Tensor)>> {
        let inputs = self.arrange(inputs)?;
        let outputs = self.plan(&inputs)?.run(&self.varying(&inputs))?;
        let names = self.model.proto.graph.outputs.iter().map(|output| output.name.clone());
        Ok(names.zip(outputs).collect())
    }

    fn plan(&self, inputs: &[&Tensor]) -> Result<Plan> {
        let premise = |(&input, &is_operand): (&&Tensor, &bool)| match operands::is_constant(
            input, is_operand,
        ) {
            true => Premise::Values(input.clone()),
            false => Premise::Shape(input.shape().to_vec()),
        };
        let premises: Vec<_> = inputs.iter().zip(&self.operands).map(premise).collect();
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, plan)) = last.as_ref().filter(|(known, _)| *known == premises) {
            return Ok(plan.clone());
        }
        *last = None;
        let model = prepare::prepare(&self.model, inputs, &self.operands)?;
        let plan = Plan::new(&model, &self.varying(inputs), self.is_rough)?;
        Ok(last.insert((premises, plan)).1.clone())
    }

    /// The inputs that are no constants of the plan.
    fn varying<'a>(&self, inputs: &[&'a Tensor]) -> Vec<&'a Tensor> {
        let all = inputs.iter().copied().zip(self.operands.iter().copied());
        all.filter(|&(input, is_operand)| !operands::is_constant(input, is_operand))
            .map(|it| it.0)
            .collect()
    }

    /// Puts the tensors in the model's order, and checks them against it.
    fn arrange<'a>(
        &self,
        given: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<Vec<&'a Tensor>> {
        let wrong = |name: &str, reason: String| Error::Input { name: name.to_owned(), reason };
        let mut slots = vec![None; self.inputs.len()];
        for (name, tensor) in given {
            let Some(index) = self.inputs.iter().position(|input| input.name() == name) else {
                let known = self.inputs.iter().map(|input| input.name().to_owned()).collect();
                return Err(Error::UnknownName { kind: "input", name: name.to_owned(), known });
            };
            check(&self.inputs[index], tensor).map_err(|reason| wrong(name, reason))?;
            if slots[index].replace(tensor).is_some() {
                return Err(wrong(name, "is given twice".to_owned()));
            }
        }
        let slots = slots.into_iter().zip(&self.inputs);
        slots
            .map(|(slot, input)| slot.ok_or_else(|| wrong(input.name(), "is missing".to_owned())))
            .collect()
    }
}

fn check(input: &TensorInfo, tensor: &Tensor) -> Result<(), String> {
    if tensor.data_type() != input.data_type() {
        return Err(format!("must hold {}, not {}", input.data_type(), tensor.data_type()));
    }
    let (Some(dims), shape) = (input.shape(), tensor.shape()) else { return Ok(()) };
    let fits = |(dim, &length): (&Dim, &usize)| dim.fixed().is_none_or(|fixed| fixed == length);
    if dims.len() != shape.len() || !dims.iter().zip(shape).all(fits) {
        return Err(format!("must have shape {}, not {shape:?}", show_shape(dims)));
    }
    Ok(())
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reference").field("model", &self.model).finish_non_exhaustive()
    }
}
