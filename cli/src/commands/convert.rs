//! `trt convert`.

use std::path::PathBuf;

use anyhow::Result;
use nvinfer::Target;

use crate::args::ModelArgs;
use crate::console::note;
use crate::destination::{self, beside};

/// Write a model as ONNX that TensorRT reads rightly; needs no TensorRT
#[derive(clap::Args)]
pub struct Convert {
    /// The ONNX file to write
    #[arg(short, long, value_name = "OUT.onnx")]
    out: PathBuf,
    /// The TensorRT that is to read it: 8.2, 8.5, 10.3, rtx-1.6, ...
    #[arg(long = "for", value_name = "VERSION", default_value = "all")]
    target: Target,
    #[command(flatten)]
    model: ModelArgs,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let model = self.model.open()?;
        let inputs = self.model.files(Some(&model));
        destination::check(&self.out, &inputs)?;
        destination::check(&beside(&self.out, ".data"), &inputs)?;
        self.model.convert(&model, self.target)?.save(&self.out)?;
        if let Some(batch) = self.model.graph.max_batch.filter(|&batch| batch > 1) {
            note!("note: ONNX holds no limit on a batch, so build with --max-batch {batch} too");
        }
        note!("Wrote {}", self.out.display());
        Ok(())
    }
}
