//! `trt convert`.

use std::path::PathBuf;

use anyhow::Result;

use crate::args::ModelArgs;
use crate::console::note;
use crate::destination::{self, beside};

/// Write a model as the ONNX that the builder would be given; needs no TensorRT
#[derive(clap::Args)]
pub struct Convert {
    /// The ONNX file to write
    #[arg(short, long, value_name = "OUT.onnx")]
    out: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let model = self.model.open()?;
        let inputs = self.model.files(Some(&model));
        destination::check(&self.out, &inputs)?;
        destination::check(&beside(&self.out, ".data"), &inputs)?;
        self.model.convert(&model)?.save(&self.out)?;
        if let Some(batch) = self.model.graph.max_batch.filter(|&batch| batch > 1) {
            note!("note: ONNX holds no limit on a batch, so build with --max-batch {batch} too");
        }
        note!("Wrote {}", self.out.display());
        Ok(())
    }
}
