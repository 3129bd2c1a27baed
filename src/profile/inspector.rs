//! What the engine inspector's JSON says of each layer. Its fields differ between versions, and a
//! plan that was built without detailed profiling has only names.

use serde_json::Value;

use super::{Arithmetic, names};

#[derive(Debug, Default)]
pub(super) struct Details {
    pub name: String,
    pub kind: String,
    pub metadata: String,
    pub tactic: Option<String>,
    /// What TensorRT 8 says that it does.
    pub operations: Vec<String>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// `None` if the inspector lists no weights for this kind of layer.
    pub weights: Option<Vec<Operand>>,
}

#[derive(Debug)]
pub(super) struct Operand {
    /// An extent is `None` if it is dynamic.
    shape: Option<Vec<Option<u64>>>,
    /// What it computes as, and the bits of an element.
    element: Option<(Arithmetic, u64)>,
}

pub(super) fn parse(json: &str) -> Vec<Details> {
    let parsed = serde_json::from_str(json).unwrap_or_else(|error| {
        log::warn!(
            "the layers' details are not shown, as the inspector's JSON is malformed: {error}"
        );
        Value::Null
    });
    parsed["Layers"].as_array().into_iter().flatten().map(Details::of).collect()
}

impl Details {
    fn of(layer: &Value) -> Self {
        let text = |key: &str| layer[key].as_str().filter(|text| !text.is_empty());
        let list = |key: &str| Some(layer[key].as_array()?.iter().map(Operand::of).collect());
        let parameters = ["Weights", "weights", "Bias", "Scale", "Shift", "Power"];
        let parameters: Vec<_> = (parameters.iter().map(|key| &layer[key]))
            .filter(|weights| weights.is_object())
            .map(Operand::of)
            .collect();
        let has_bias = layer["Bias"]["Count"].as_u64().is_some_and(|count| count > 0);
        let activation = text("Activation").filter(|name| *name != "NONE");
        let operations = [text("ParameterType"), has_bias.then_some("bias"), activation];
        Details {
            name: layer.as_str().or(text("Name")).unwrap_or_default().to_owned(),
            kind: text("LayerType").unwrap_or_default().to_owned(),
            metadata: text("Metadata").unwrap_or_default().to_owned(),
            // RTX chooses a product's kernel at run time, and then only its kind is known.
            tactic: (text("TacticName").filter(|name| !name.ends_with("_STUB")))
                .or(text("TacticValue"))
                .or(text("LayerType"))
                .map(str::to_owned),
            operations: operations.into_iter().flatten().map(str::to_owned).collect(),
            inputs: list("Inputs").unwrap_or_default(),
            outputs: list("Outputs").unwrap_or_default(),
            weights: if parameters.is_empty() { list("Constants") } else { Some(parameters) },
        }
    }

    /// RTX leaves dynamic axes open even for a context. Where only the batch is dynamic, it is the
    /// first axis of each image; in a matrix it may have been merged with others.
    pub fn set_batch(&mut self, batch: u64) {
        let shapes = self.inputs.iter_mut().chain(&mut self.outputs).flat_map(|it| &mut it.shape);
        for shape in shapes.filter(|shape| shape.len() >= 4) {
            shape[0].get_or_insert(batch);
        }
    }

    /// Whether it launches no kernel: it only holds or renames a tensor, or orders streams.
    pub fn is_idle(&self) -> bool {
        ["NoOp", "Constant", "signal", "wait", "shape_call"].contains(&&*self.kind)
    }

    /// Whether it only copies, pads or converts, as far as its kind and its name tell.
    pub fn only_moves(&self) -> bool {
        let moves =
            |word: &&str| ["Move", "Tran", "Cast", "Resh", "Conc", "Repl", "Slic"].contains(word);
        self.kind == "Reformat"
            || names::is_reformat(&self.name)
            || names::compiled_operations(&self.name).is_some_and(|words| words.iter().all(moves))
    }

    fn compiles(&self, word: &str) -> bool {
        names::compiled_operations(&self.name).is_some_and(|words| words.contains(&word))
    }

    /// Whether it is one of the compiler's convolutions or matrix products.
    pub fn is_compiled_product(&self) -> bool {
        ["correlation", "deconv", "gemm"].contains(&&*self.kind)
            || self.compiles("Corr")
            || self.compiles("Fc")
    }

    /// The largest of its weights.
    fn kernel(&self) -> Option<&Operand> {
        self.weights.iter().flatten().rev().max_by_key(|weights| weights.elements())
    }

    /// The type of its first output.
    pub fn result(&self) -> Option<Arithmetic> {
        Some(self.outputs.first()?.element?.0)
    }

    /// Reads the tactic's name first, since only that tells TF32 from FP32, and then the type of a
    /// product's weights, since a fused layer may convert its input before it computes.
    pub fn precision(&self) -> Option<Arithmetic> {
        let of = |operand: &Operand| Some(operand.element?.0);
        let is_number = |found: &Arithmetic| *found != Arithmetic::Other;
        let output = self.result();
        let kernel = self.kernel().and_then(of).filter(is_number);
        let casts_first = self.name.starts_with("__myl_Cast");
        (self.tactic.as_deref().and_then(of_tactic))
            .or(kernel.filter(|_| self.is_compiled_product()))
            .or(output.filter(is_number).filter(|_| casts_first))
            .or_else(|| self.inputs.iter().filter_map(of).find(is_number))
            .or(kernel)
            .or(output)
    }

    pub fn weight_bytes(&self) -> Option<u64> {
        bytes(self.weights.as_ref()?)
    }

    /// The bytes of its inputs and outputs.
    pub fn tensor_bytes(&self) -> Option<u64> {
        bytes(self.inputs.iter().chain(&self.outputs)).filter(|_| !self.outputs.is_empty())
    }

    /// The arithmetic of a product, from its kernel and its tensors, for a plan without metadata.
    pub fn flops(&self) -> Option<u64> {
        let side = match self.operations.first().unwrap_or(&self.kind).as_str() {
            "Convolution" | "FullyConnected" | "correlation" => &self.outputs,
            _ if self.compiles("Corr") => &self.outputs,
            "Deconvolution" | "deconv" => &self.inputs,
            _ => return None,
        };
        let (tensor, kernel) = (side.first()?, self.kernel()?);
        let places = tensor.elements()?.checked_div((*tensor.shape.as_ref()?.get(1)?)?)?;
        places.checked_mul(kernel.elements()?)?.checked_mul(2)
    }
}

fn bytes<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> Option<u64> {
    operands.into_iter().try_fold(0u64, |sum, operand| match operand.elements()? {
        0 => Some(sum),
        count => sum.checked_add(count.checked_mul(operand.element?.1)?.div_ceil(8)),
    })
}

impl Operand {
    fn of(tensor: &Value) -> Self {
        let extents = tensor["Dimensions"].as_array().map(|shape| shape.iter().map(Value::as_u64));
        let count = tensor["Count"].as_u64().map(|count| vec![Some(count)]);
        let types = ["Format/Datatype", "Datatype", "Type"].map(|key| tensor[key].as_str());
        Operand {
            shape: extents.map(Iterator::collect).or(count),
            element: types.into_iter().flatten().find_map(element),
        }
    }

    fn elements(&self) -> Option<u64> {
        self.shape.as_ref()?.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent?))
    }
}

/// Reads `Half`, and `Channel major FP16 format where channel % 8 == 0`.
fn element(description: &str) -> Option<(Arithmetic, u64)> {
    description.to_lowercase().split(|letter: char| !letter.is_alphanumeric()).find_map(|word| {
        Some(match word {
            "fp32" | "float" => (Arithmetic::Fp32, 32),
            "fp16" | "half" => (Arithmetic::Fp16, 16),
            "bf16" | "bfloat16" => (Arithmetic::Bf16, 16),
            "fp8" => (Arithmetic::Fp8, 8),
            "int8" => (Arithmetic::Int8, 8),
            "int4" | "fp4" => (Arithmetic::Other, 4),
            "bool" | "uint8" => (Arithmetic::Other, 8),
            "int32" => (Arithmetic::Other, 32),
            "int64" => (Arithmetic::Other, 64),
            _ => return None,
        })
    })
}

/// The factors' type in a kernel's name: `sm80_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_…`.
fn of_tactic(tactic: &str) -> Option<Arithmetic> {
    let marks = [
        ("tf32", Arithmetic::Tf32),
        ("_e4m3", Arithmetic::Fp8),
        ("_i8i8_", Arithmetic::Int8),
        ("_i8f32_", Arithmetic::Int8),
        ("_int8_", Arithmetic::Int8),
        ("_bf16bf16_", Arithmetic::Bf16),
        ("_f16f16_", Arithmetic::Fp16),
        ("_f16f32_", Arithmetic::Fp16),
        ("_h16816", Arithmetic::Fp16),
        ("_h1688", Arithmetic::Fp16),
        ("_h884", Arithmetic::Fp16),
        ("_hcudnn", Arithmetic::Fp16),
        // These keep their tensors in FP16, and compute in FP32.
        ("_fp16_scudnn", Arithmetic::Fp32),
        ("_fp16_sgemm", Arithmetic::Fp32),
    ];
    marks.into_iter().find(|(mark, _)| tactic.contains(mark)).map(|(_, arithmetic)| arithmetic)
}
