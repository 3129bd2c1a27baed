//! A plan as a model of a Triton Inference Server repository.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use nvinfer_model::{DataType, Dim, TensorInfo};

use super::{Metadata, Plan};
use crate::error::{Error, Result};
use crate::files;

fn unsuitable<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::InvalidOption { option: "triton", reason: reason.into() })
}

impl Plan {
    /// Writes `folder/VERSION/model.plan`, and then `folder/config.pbtxt` unless it exists, since it
    /// may have been edited. `folder` is one model's, in a Triton repository. `VERSION` is 1, or one
    /// more than the highest there, so a version that is being served is never replaced.
    ///
    /// Triton joins requests if the plan was built from a model with `max_batch_size`, each tensor's
    /// first axis is that batch, and no sample affects another. Its TensorRT must be the one that built the plan.
    pub fn save_for_triton(&self, folder: impl AsRef<Path>) -> Result<()> {
        let Some(metadata) = &self.metadata else {
            return unsuitable("the plan has no metadata to describe its tensors");
        };
        self.check_whole()?;
        let (text, folder) = (config(metadata)?, folder.as_ref());
        self.save_next_version(folder)?;
        let config = folder.join("config.pbtxt");
        match files::read_if_present(&config)? {
            None => return files::write(&config, text.as_bytes()),
            Some(old) if old == text.as_bytes() => {}
            Some(_) => {
                log::warn!("{} was kept; for this plan it would be:\n{text}", config.display())
            }
        }
        Ok(())
    }

    /// The version's folder gets its number only once it is complete, since Triton may be polling.
    fn save_next_version(&self, folder: &Path) -> Result<()> {
        let mut draft = fs::create_dir_all(folder)
            .and_then(|()| tempfile::Builder::new().prefix(".nvinfer-").tempdir_in(folder))
            .map_err(files::failed("create", folder))?;
        self.save(draft.path().join("model.plan"))?;
        let mut highest = highest_version(folder)?;
        loop {
            let version = folder.join((u128::from(highest) + 1).to_string());
            let Err(error) = fs::rename(draft.path(), &version) else {
                draft.disable_cleanup(true);
                log::info!("the plan is {}", version.join("model.plan").display());
                return Ok(());
            };
            match highest_version(folder)? {
                // Another process took that number.
                higher if higher > highest => highest = higher,
                _ => return Err(files::failed("create", &version)(error)),
            }
        }
    }
}

/// 0 if the model has no version yet.
fn highest_version(folder: &Path) -> Result<u64> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(files::failed("list", folder))?;
    let versions = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(versions.max().unwrap_or(0))
}

/// It has no name, so Triton takes the folder's.
fn config(metadata: &Metadata) -> Result<String> {
    let (inputs, outputs) = (metadata.inputs(), metadata.outputs());
    let has_batch = |tensor: &TensorInfo| matches!(tensor.shape(), Some([Dim::Dynamic(_), ..]));
    let is_batched = metadata.batched && inputs.iter().chain(&outputs).all(has_batch);
    let most = metadata.options.max_batch_size.filter(|_| is_batched);
    if !is_batched && metadata.options.max_batch_size > Some(1) {
        log::warn!(
            "Triton will not batch requests, since not every input and output is known to have a \
             row for each sample"
        );
    }
    let mut text = format!("platform: \"tensorrt_plan\"\nmax_batch_size: {}\n", most.unwrap_or(0));
    for (role, tensors) in [("input", inputs), ("output", outputs)] {
        for tensor in tensors {
            let (name, data_type) = (quoted(tensor.name()), data_type(&tensor)?);
            let dims = dims(&tensor, most.is_some())?;
            let _ = write!(text, "{role} {{\n  name: {name}\n  data_type: {data_type}\n  {dims}\n");
            if metadata.is_shape_tensor(tensor.name()) {
                text += "  is_shape_tensor: true\n";
            }
            text += "}\n";
        }
    }
    match (most > Some(1), metadata.why_samples_may_mix()) {
        (true, _) if metadata.has_independent_samples() => text += "dynamic_batching {}\n",
        (true, Some(reason)) => log::warn!("Triton will not join requests: {reason}"),
        _ => {}
    }
    // Triton would use the first profile alone.
    if let Some(count) = metadata.options.profile_count {
        let profiles = Vec::from_iter((0..count).map(|index| format!("\"{index}\""))).join(", ");
        let _ = writeln!(text, "instance_group {{\n  profile: [{profiles}]\n}}");
    }
    Ok(text)
}

fn dims(tensor: &TensorInfo, batched: bool) -> Result<String> {
    let Some(shape @ [_, ..]) = tensor.shape() else {
        return unsuitable(format!(
            "Triton takes no tensor without axes, as {:?} is",
            tensor.name()
        ));
    };
    let extent = |dim: &Dim| dim.fixed().map_or("-1".into(), |extent| extent.to_string());
    Ok(match &shape[usize::from(batched)..] {
        // Triton wants one axis besides the batch.
        [] => "dims: [1]\n  reshape { shape: [] }".into(),
        rest => format!("dims: [{}]", Vec::from_iter(rest.iter().map(extent)).join(", ")),
    })
}

fn data_type(tensor: &TensorInfo) -> Result<&'static str> {
    Ok(match tensor.data_type() {
        DataType::F32 => "TYPE_FP32",
        DataType::F16 => "TYPE_FP16",
        DataType::BF16 => "TYPE_BF16",
        DataType::I8 => "TYPE_INT8",
        DataType::U8 => "TYPE_UINT8",
        DataType::I32 => "TYPE_INT32",
        DataType::I64 => "TYPE_INT64",
        DataType::Bool => "TYPE_BOOL",
        other => {
            return unsuitable(format!("Triton has no {other}, which {:?} holds", tensor.name()));
        }
    })
}

/// A string in protobuf's text format.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.as_bytes().escape_ascii())
}
