//! `trt inspect`. The facts are gathered as JSON, and the text is a view of that.

use anyhow::Result;
use nvinfer::model::FileKind;
use nvinfer::profile::Memory;
use nvinfer::{ByteSize, Dim, Engine, Metadata, TensorInfo, WeightsInfo};
use serde_json::{Value, json};

use crate::args::{Flags, ModelArgs, RuntimeArgs};
use crate::console::{self, note, say};

/// The version of `--json`'s format. Fields may be added within it.
const FORMAT: u32 = 1;

/// Describe a model or an engine
#[derive(clap::Args)]
#[command(mut_arg("file", super::or_engine))]
pub struct Inspect {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    runtime: Flags<RuntimeArgs>,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let facts = if self.model.is_engine() { self.of_engine()? } else { self.of_model()? };
        if self.json { say!("{facts:#}") } else { print(&facts) }
    }

    fn of_model(&self) -> Result<Value> {
        self.runtime.refuse("a model, which is inspected with no TensorRT")?;
        let mut model = self.model.open()?;
        if self.model.graph.any() {
            model = self.model.convert(&model, nvinfer::Target::ONNX)?;
        }
        let summary = model.summary();
        let memory = Memory::of_model(&model, self.model.graph.max_batch.unwrap_or(1));
        Ok(json!({
            "format": FORMAT,
            "kind": match self.model.kind() {
                FileKind::Prototxt => "caffe",
                FileKind::Uff => "uff",
                _ => "onnx",
            },
            "producer": Some(summary.producer).filter(|name| !name.is_empty()),
            "opset": model.opset(),
            "parameters": summary.parameters,
            "weight_bytes": memory.weight_bytes,
            "io_bytes": memory.io_bytes,
            "inputs": tensors(&model.inputs(), None),
            "outputs": tensors(&model.outputs(), None),
            "operations": summary.operations,
        }))
    }

    fn of_engine(&self) -> Result<Value> {
        let plan = self.runtime.place(self.model.open_plan()?)?;
        let metadata = plan.metadata();
        let mut memory = metadata.map(Memory::of_plan).unwrap_or_default();
        let mut facts = json!({
            "format": FORMAT,
            "kind": "engine",
            "plan_bytes": plan.as_bytes().len(),
            "tensorrt": plan.built_by().map(|version| version.to_string()),
            "gpu": metadata.and_then(Metadata::gpu),
            "options": metadata.map(Metadata::options),
            "inputs": metadata.map(|metadata| tensors(&metadata.inputs(), None)),
            "outputs": metadata.map(|metadata| tensors(&metadata.outputs(), None)),
            "placement": metadata.map(Metadata::placement),
            "rewrites": metadata.map(Metadata::rewrites),
            "fp32": metadata.map(Metadata::kept_in_fp32),
            "ultralytics": plan.ultralytics_json().map(serde_json::from_str::<Value>).transpose()?,
            "layers": null,
        });
        // If it cannot be loaded, the next attempt says why.
        if plan.is_refittable()
            && let Ok(refit) = self.runtime.refit(&plan)
        {
            facts["refittable"] = refit.weights().iter().map(WeightsInfo::name).collect();
        }
        match self.runtime.engine(&plan) {
            Ok(engine) => {
                let mut inspector: Value = serde_json::from_str(&engine.inspect()?)?;
                facts["layers"] = inspector["Layers"].take();
                memory = Memory::of(&engine)?;
                facts["inputs"] = tensors(engine.inputs(), Some(&engine));
                facts["outputs"] = tensors(engine.outputs(), None);
            }
            // Whoever names a TensorRT or a GPU wants it used.
            Err(error) if self.runtime.any() && !plan.is_stripped() => return Err(error.into()),
            Err(error) => {
                let error = error.to_string();
                console::forget_logged(&error);
                let cause = error.lines().next().unwrap_or_default();
                note!("note: the layers are not shown, as the engine cannot be loaded: {cause}");
            }
        }
        facts["weight_bytes"] = memory.weight_bytes.into();
        facts["activation_bytes"] = memory.activation_bytes.into();
        facts["io_bytes"] = memory.io_bytes.into();
        Ok(facts)
    }
}

/// An axis is its size, its name, or null. With an engine, an input also has its range of shapes.
fn tensors(tensors: &[TensorInfo], engine: Option<&Engine>) -> Value {
    let axis = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Dynamic(name) => json!(name),
    };
    let describe = |tensor: &TensorInfo| {
        let mut facts = json!({
            "name": tensor.name(),
            "type": tensor.data_type().to_string(),
            "shape": tensor.shape().map(|shape| shape.iter().map(axis).collect::<Value>()),
        });
        if let Some(range) = engine.and_then(|engine| engine.shape_range(tensor.name()).ok()) {
            facts["range"] = json!({"min": range.min, "opt": range.opt, "max": range.max});
        }
        let profiles = engine.map_or(&[][..], Engine::optimization_profiles).iter();
        let ranges = profiles.filter_map(|profile| {
            Some(match (profile.shape_range(tensor.name())?, profile.value_range(tensor.name())) {
                (_, Some(it)) => json!({"values": {"min": it.min, "opt": it.opt, "max": it.max}}),
                (it, None) => json!({"min": it.min, "opt": it.opt, "max": it.max}),
            })
        });
        let ranges: Vec<Value> = ranges.collect();
        if ranges.iter().any(|range| *range != facts["range"]) {
            facts["profiles"] = ranges.into();
        }
        facts
    };
    tensors.iter().map(describe).collect()
}

fn print(facts: &Value) -> Result<()> {
    let plain = ["kind", "producer", "opset", "tensorrt", "gpu", "parameters"];
    for key in plain.into_iter().filter(|key| !facts[key].is_null()) {
        say!("{key:12} {}", text(&facts[key]))?;
    }
    for (key, label) in [
        ("plan_bytes", "size"),
        ("weight_bytes", "weights"),
        ("activation_bytes", "activations"),
        ("io_bytes", "in and out"),
    ] {
        if let Some(bytes) = facts[key].as_u64() {
            say!("{label:12} {}", ByteSize(bytes))?;
        }
    }
    for key in ["inputs", "outputs"] {
        section(key, facts[key].as_array().into_iter().flatten().map(tensor_line))?;
    }
    for key in ["options", "ultralytics", "operations"] {
        let entries = facts[key].as_object().into_iter().flatten();
        section(
            key,
            entries
                .map(|(name, value)| format!("{:20} {}", text(&name.as_str().into()), text(value))),
        )?;
    }
    for key in ["rewrites", "fp32", "refittable"] {
        section(key, facts[key].as_array().into_iter().flatten().map(text))?;
    }
    let placement = facts["placement"].as_array().into_iter().flatten();
    let placed =
        |layer: &Value| format!("{}  {}", text(&layer["processor"]), text(&layer["layer"]));
    section("placement", placement.map(placed))?;
    // A plan that was built without detailed profiling lists only names.
    let layers = facts["layers"].as_array().into_iter().flatten().map(|layer| match layer {
        Value::Object(_) => format!("{:20} {}", text(&layer["LayerType"]), text(&layer["Name"])),
        name => text(name),
    });
    section("layers", layers)
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> Result<()> {
    let lines: Vec<String> = lines.collect();
    if lines.is_empty() { Ok(()) } else { say!("{title}\n  {}", lines.join("\n  ")) }
}

fn tensor_line(tensor: &Value) -> String {
    let [name, data_type, shape] = ["name", "type", "shape"].map(|key| text(&tensor[key]));
    let describe = |range: &Value| {
        let (range, verb) = range.get("values").map_or((range, ""), |values| (values, "holds "));
        let [min, opt, max] = ["min", "opt", "max"].map(|key| text(&range[key]));
        if min == max {
            format!("{verb}{min}")
        } else {
            format!("{verb}{min} to {max}, tuned for {opt}")
        }
    };
    let range = match tensor["profiles"].as_array() {
        Some(profiles) => {
            let line = |(index, range)| format!("\n    profile {index}: {}", describe(range));
            profiles.iter().enumerate().map(line).collect()
        }
        None if tensor["range"]["min"] == tensor["range"]["max"] => String::new(),
        None => format!(", {}", describe(&tensor["range"])),
    };
    format!("{name}: {data_type} {shape}{range}")
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "?".to_owned(),
        Value::String(text) => {
            // A name must not steer the terminal.
            let spell = |it: char| {
                if it.is_control() { it.escape_default().collect() } else { String::from(it) }
            };
            text.chars().map(spell).collect()
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
