//! `trt run`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use nvinfer::model::{Reference, npy};
use nvinfer::{DataType, Dim, Model, Target, Tensor};

use crate::args::{DataArgs, EngineArgs, Tensors, lacks_gpu};
use crate::console::{note, say};
use crate::destination;
use crate::failure::usage;

/// Run a model or an engine on NumPy data
#[derive(clap::Args)]
#[command(mut_arg("file", super::or_engine))]
pub struct Run {
    #[command(flatten)]
    data: DataArgs,
    /// The file for the outputs: .npz, or .npy for a single one
    #[arg(short, long, value_name = "OUT.npz")]
    out: Option<PathBuf>,
    /// Run on the CPU; needs no TensorRT and no GPU
    #[arg(long)]
    reference: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let outputs = if self.reference { self.on_cpu()? } else { self.on_gpu()? };
        // Printing comes first: if it fails, no file is left to be taken for a success.
        for (name, tensor) in &outputs {
            say!("{name}: {} {:?}{}", tensor.data_type(), tensor.shape(), statistics(tensor))?;
        }
        self.out.map_or(Ok(()), |out| write(&out, outputs))
    }

    fn on_cpu(&self) -> Result<Tensors> {
        let args = &self.engine;
        if args.model.is_engine() {
            return usage("--reference needs a model: an engine runs only on a GPU");
        }
        args.tuning.refuse("--reference, which builds no engine")?;
        args.runtime.refuse("--reference, which runs on the CPU")?;
        let model = args.model.open()?;
        self.check_destination(Some(&model))?;
        self.check_output_count(model.outputs().len())?;
        let inputs = self.inputs_of(&model)?;
        // With no flags it is the oracle, which owes nothing to the builder's passes.
        let is_changed = args.model.graph.any();
        let model = if is_changed { args.model.convert(&model, Target::ONNX)? } else { model };
        let reference = Reference::new(&model)?;
        Ok(reference.run(inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)))?)
    }

    fn on_gpu(&self) -> Result<Tensors> {
        let subject = self.engine.open()?;
        self.check_destination(subject.model())?;
        // Where the inputs are known, bad data is refused before the build.
        let early = subject.model().map(|model| self.inputs_of(model)).transpose()?;
        let engine = self.engine.engine(&subject, early.as_deref().unwrap_or_default());
        let engine = engine.map_err(|error| match error.downcast_ref() {
            Some(cause) if lacks_gpu(cause) => {
                anyhow!("{error}\n`trt run MODEL --reference` runs on the CPU")
            }
            _ => error,
        })?;
        self.check_output_count(engine.outputs().len())?;
        let mut inputs = early.map_or_else(|| self.data.read(engine.inputs()), Ok)?;
        // Before version 10, TensorRT takes a model's 64-bit integers as 32-bit ones.
        for (name, tensor) in &mut inputs {
            if let Some(input) = engine.inputs().iter().find(|input| input.name() == name) {
                *tensor = tensor.cast(input.data_type())?;
            }
        }
        let mut context = self.engine.runtime.context(&engine)?;
        Ok(context.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?.to_tensors()?)
    }

    fn check_destination(&self, model: Option<&Model>) -> Result<()> {
        let Some(out) = &self.out else { return Ok(()) };
        destination::check(out, &[self.engine.files(model), self.data.files()].concat())
    }

    fn check_output_count(&self, count: usize) -> Result<()> {
        if count != 1 && self.out.as_deref().is_some_and(is_npy) {
            return usage(format!("{count} outputs need a .npz file; change -o"));
        }
        Ok(())
    }

    /// Reads the data, and names the flag that would make the model take a shape that it does not.
    fn inputs_of(&self, model: &Model) -> Result<Tensors> {
        let inputs = model.inputs();
        let data = self.data.read(&inputs)?;
        let max_batch = self.engine.model.graph.max_batch;
        for (input, (name, tensor)) in inputs.iter().zip(&data) {
            let (Some(dims), shape) = (input.shape(), tensor.shape()) else { continue };
            let mismatch = format!("the data is {shape:?}, and the model takes {input}");
            ensure!(dims.len() == shape.len(), "{mismatch}");
            if let Some((batch, most)) = shape.first().zip(max_batch) {
                ensure!(*batch <= most, "{name:?} has a batch of {batch}, over --max-batch {most}");
            }
            let free_batch = max_batch.is_some() || self.engine.tuning.has_shapes(input);
            let fits = |(dim, &size): (&Dim, &usize)| dim.fixed().is_none_or(|dim| dim == size);
            let spelled = shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
            ensure!(
                dims.iter().zip(shape).skip(free_batch.into()).all(fits),
                "{mismatch}; if the data is right, add --input {name}:{spelled}"
            );
        }
        Ok(data)
    }
}

fn statistics(tensor: &Tensor) -> String {
    let values = tensor.to_f32().unwrap_or_default();
    let numbers = || values.iter().copied().filter(|value| !value.is_nan());
    let mut text = String::new();
    if let Some((min, max)) = numbers().reduce(f32::min).zip(numbers().reduce(f32::max)) {
        let mean = numbers().map(f64::from).sum::<f64>() / numbers().count() as f64;
        text = format!("  min {min:?}  mean {:?}  max {max:?}", mean as f32);
    }
    match values.len() - numbers().count() {
        0 => text,
        nans => format!("{text}  {nans} NaN"),
    }
}

fn is_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "npy")
}

fn write(path: &Path, mut outputs: Tensors) -> Result<()> {
    for (name, tensor) in &mut outputs {
        if tensor.data_type() == DataType::BF16 {
            note!("note: {name:?} is saved as f32, since NumPy has no bf16");
            *tensor = tensor.cast(DataType::F32)?;
        }
    }
    match &outputs[..] {
        [(_, only)] if is_npy(path) => npy::write(path, only)?,
        _ => npy::write_npz(path, outputs.iter().map(|(name, tensor)| (name, tensor)))?,
    }
    note!("Wrote {}", path.display());
    Ok(())
}
