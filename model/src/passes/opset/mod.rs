//! Raising old models to the opset that everything else here assumes.

mod early;
mod resize;

use super::editor::{Editor, names_of};
use super::order::prune;
use crate::infer::{self, Facts};
use crate::names::Names;
use crate::onnx::{self, Function, Graph, Node, OPSET, Opset};
use crate::{DataType, Model, Result, Tensor, f16};

const ACTION: &str = "raise the opset to 13";

impl Model {
    /// Rewrites a model that is older than opset 13 so that it computes the same in opset 13. A
    /// newer model is left alone. Fails, naming the node, for the few old forms that have no new one.
    pub fn raise_opset(&mut self) -> Result<()> {
        // Files from before opsets existed name none.
        let oldest = (self.proto.ir_version < 3).then_some(1);
        let from = onnx::standard_opset(&self.proto.opsets).or(oldest);
        let Some(from) = from.filter(|&from| from < OPSET) else { return Ok(()) };
        self.edit(|proto| {
            let training = proto.training.iter_mut();
            let training =
                training.flat_map(|t| t.initialization.iter_mut().chain(&mut t.algorithm));
            let mut names = names_of(&proto.graph);
            for graph in std::iter::once(&mut proto.graph).chain(training) {
                raise_graph(graph, from, &mut names, None)?;
            }
            proto.functions.iter_mut().try_for_each(raise_function)?;
            set_opset(&mut proto.opsets);
            proto.ir_version = proto.ir_version.max(onnx::ir_version_for(OPSET));
            if proto.training.is_empty() {
                prune(&mut proto.graph);
            }
            Ok(())
        })
    }
}

fn set_opset(opsets: &mut Vec<Opset>) {
    opsets.retain(|opset| !onnx::is_standard(&opset.domain));
    opsets.insert(0, Opset { version: OPSET, ..Opset::default() });
}

fn raise_graph(
    graph: &mut Graph,
    from: i64,
    names: &mut Names,
    outer: Option<&Facts>,
) -> Result<()> {
    let (mut editor, nodes) = Editor::new(graph, names, outer);
    for mut node in nodes {
        for inner in node.subgraphs_mut() {
            inner.inputs = inner.true_inputs().cloned().collect();
            raise_graph(inner, from, editor.names, Some(&editor.facts))?;
        }
        if onnx::is_standard(&node.domain) {
            node.domain.clear();
            Upgrade { base: node.label().to_owned(), editor: &mut editor, node: &mut node, from }
                .run()?;
        }
        editor.push(node);
    }
    Ok(())
}

fn raise_function(function: &mut Function) -> Result<()> {
    let from = onnx::standard_opset(&function.opsets);
    let Some(from) = from.filter(|&from| from < OPSET) else { return Ok(()) };
    let mut body = Graph { nodes: std::mem::take(&mut function.nodes), ..Graph::default() };
    let mut names = names_of(&body);
    for input in &function.inputs {
        names.reserve(input);
    }
    raise_graph(&mut body, from, &mut names, None)?;
    // A function has no weights of its own.
    for weight in &body.weights {
        let constant = Node::new("Constant", "", &[], &[&weight.name]);
        function.nodes.push(constant.with("value", weight.to_tensor()?));
    }
    function.nodes.append(&mut body.nodes);
    set_opset(&mut function.opsets);
    Ok(())
}

/// Changes one node in place, and may add others before it.
struct Upgrade<'a, 'b> {
    editor: &'a mut Editor<'b>,
    node: &'a mut Node,
    /// What new nodes and tensors are named after.
    base: String,
    from: i64,
}

impl Upgrade<'_, '_> {
    fn run(&mut self) -> Result<()> {
        if self.from < 7 {
            self.early_forms()?;
        }
        match (self.node.op.clone().as_str(), self.from) {
            ("BatchNormalization", ..9) => self.batch_normalization(),
            ("Clip", ..11) => self.scalar_to_input("min", 1).and(self.scalar_to_input("max", 2)),
            ("Dropout", ..12) => self.dropout(),
            ("Pad", ..11) => self.list_to_input("pads", 1).and(self.scalar_to_input("value", 2)),
            ("ReduceSum" | "Squeeze" | "Unsqueeze", _) => self.list_to_input("axes", 1),
            ("Resize", 11..) => self.resize_11(),
            ("Resize" | "Upsample", _) => self.upsample(),
            ("Scan", ..9) => self.refuse("has the batched form of opset 8"),
            ("Scatter", _) => self.rename("ScatterElements"),
            ("Slice", ..10) => self.slice(),
            ("Softmax" | "LogSoftmax" | "Hardmax", _) => self.softmax(),
            ("Split", _) => self.list_to_input("split", 1),
            ("TopK", ..10) => self.list_to_input("k", 1),
            // These were experimental until opset 10, and never became standard.
            ("DynamicSlice", _) => self.rename("Slice"),
            ("Affine", _) => self.scale_and_shift("alpha", "beta"),
            ("ImageScaler", _) => self.scale_and_shift("scale", "bias"),
            _ => Ok(()),
        }
    }

    fn refuse<T>(&self, reason: &str) -> Result<T> {
        Err(self.node.refusal(ACTION, reason))
    }

    fn rename(&mut self, op: &str) -> Result<()> {
        op.clone_into(&mut self.node.op);
        Ok(())
    }

    fn input(&self, index: usize) -> Result<String> {
        self.node
            .input(index)
            .map_or_else(|| self.refuse("lacks an input"), |name| Ok(name.to_owned()))
    }

    fn fact(&self, index: usize) -> &infer::Fact {
        self.editor.facts.site(self.node).input(index)
    }

    /// Removes an attribute, whose value must be known here.
    fn take(&mut self, name: &str) -> Result<Option<onnx::Attribute>> {
        match self.node.take(name) {
            Some(attribute) if !attribute.reference.is_empty() => {
                self.refuse(&format!("takes {name} from the caller of its function"))
            }
            attribute => Ok(attribute),
        }
    }

    fn list_to_input(&mut self, name: &str, index: usize) -> Result<()> {
        let Some(attribute) = self.take(name)? else { return Ok(()) };
        let list = attribute.int.map_or(attribute.ints, |one| vec![one]);
        if !list.is_empty() {
            self.node.set_input(index, self.editor.ints(&self.base, name, &list));
        }
        Ok(())
    }

    fn scalar_to_input(&mut self, name: &str, index: usize) -> Result<()> {
        let Some(attribute) = self.take(name)? else { return Ok(()) };
        let value = attribute.float.unwrap_or(0.0);
        if value != 0.0 || self.node.op != "Pad" {
            let constant = self.floats(name, &[], vec![value])?;
            self.node.set_input(index, constant);
        }
        Ok(())
    }

    /// Adds a constant of the first input's type. If that is unknown it is FP32, and a wrong
    /// guess is then an error in the runtime, never a wrong answer.
    fn floats(&mut self, role: &str, shape: &[usize], values: Vec<f32>) -> Result<String> {
        let tensor = match self.fact(0).data_type {
            DataType::F16 => Tensor::new(shape, values.into_iter().map(f16::from_f32).collect()),
            DataType::Other => Tensor::new(shape, values),
            data_type => Tensor::new(shape, values)?.cast(data_type),
        };
        Ok(self.editor.constant(&self.base, role, tensor?))
    }

    fn batch_normalization(&mut self) -> Result<()> {
        let spatial = self.take("spatial")?.is_none_or(|flag| flag.int == Some(1));
        // Some exporters clear the flag by mistake, and still give one value for each channel.
        if spatial || self.fact(1).rank() == Some(1) {
            return Ok(());
        }
        self.refuse("has statistics for each position (spatial = 0)")
    }

    fn slice(&mut self) -> Result<()> {
        // Left out, the axes are the first few to ONNX, but all of them to TensorRT's parser.
        if self.node.attribute("axes").is_none() {
            let count = self.node.ints("starts").map_or(0, <[i64]>::len) as i64;
            self.node.set("axes", (0..count).collect::<Vec<_>>());
        }
        let mut lists = (1..).zip(["starts", "ends", "axes"]);
        lists.try_for_each(|(index, name)| self.list_to_input(name, index))
    }

    fn dropout(&mut self) -> Result<()> {
        self.node.take("ratio");
        let mask = self.node.outputs.get_mut(1).filter(|mask| !mask.is_empty() && self.from < 10);
        let Some(mask) = mask else { return Ok(()) };
        // The mask had the data's type, and is now boolean.
        let old = std::mem::replace(mask, self.editor.names.fresh(&format!("{}/mask", self.base)));
        let to = Some(self.fact(0).data_type).filter(|&known| known != DataType::Other);
        let mut cast = self.editor.node(&self.base, "Cast", &[&self.node.outputs[1]]);
        cast.outputs = vec![old];
        self.editor
            .push(std::mem::replace(self.node, cast.with("to", to.unwrap_or(DataType::F32))));
        Ok(())
    }

    /// These worked on all axes from `axis` on as one, and now work on that axis alone.
    fn softmax(&mut self) -> Result<()> {
        let axis = self.take("axis")?.map_or(1, |axis| axis.int.unwrap_or(0));
        let rank = self.fact(0).rank().map(|rank| rank as i64);
        if axis == -1 || rank == Some(axis.saturating_add(1)) {
            self.node.set("axis", axis);
            return Ok(());
        }
        // Even where the later axes have length 1 they may not keep it, if an input is resized.
        let (input, base) = (self.input(0)?, &self.base);
        let flatten = self.editor.node(base, "Flatten", &[&input]).with("axis", axis);
        let rows = self.editor.add(flatten);
        let mut inner = self.editor.node(base, &self.node.op, &[&rows]).with("axis", 1);
        std::mem::swap(&mut inner.name, &mut self.node.name);
        self.node.inputs = vec![self.editor.add(inner), self.editor.op(base, "Shape", &[&input])];
        self.rename("Reshape")
    }

    fn scale_and_shift(&mut self, scale: &str, shift: &str) -> Result<()> {
        let scale = self.take(scale)?.map_or(1.0, |scale| scale.float.unwrap_or(0.0));
        let (shape, shift) = match self.take(shift)? {
            Some(list) if !list.floats.is_empty() => (vec![list.floats.len(), 1, 1], list.floats),
            one => (Vec::new(), vec![one.and_then(|one| one.float).unwrap_or(0.0)]),
        };
        let (input, scale) = (self.input(0)?, self.floats("scale", &[], vec![scale])?);
        let shift = self.floats("shift", &shape, shift)?;
        self.node.inputs = vec![self.editor.op(&self.base, "Mul", &[&input, &scale]), shift];
        self.rename("Add")
    }
}
