//! `--parser nvidia`: the model flags, as NVIDIA's own Caffe and UFF parsers take them.
//!
//! Those parsers must be told the outputs, and UFF's the inputs too. What the flags leave out comes
//! from our importer, where it can read the file.

use anyhow::{Context, Result};
use nvinfer::model::{FileKind, UffOrder};
use nvinfer::{Model, NvidiaParser, TensorInfo, UffInputOrder};

use super::ModelArgs;
use super::model::{DEFAULT_SEED, Order};
use crate::failure::usage;

/// The files to parse, and the batch that they or `--input` state. The parsers drop that axis.
pub(super) fn describe(args: &ModelArgs) -> Result<(NvidiaParser, usize)> {
    let (flags, kind) = (&args.import, args.kind());
    let mut files = match kind {
        _ if flags.without_nms => return usage("--without-nms does not apply to NVIDIA's parsers"),
        FileKind::Prototxt => caffe(args)?,
        FileKind::Uff if flags.random_weights.is_some() => {
            return usage("--random-weights does not apply to a UFF model");
        }
        FileKind::Uff => NvidiaParser::uff(&args.file),
        _ => {
            args.open()?;
            return usage(format!("--parser nvidia reads Caffe and UFF, and this is {kind}"));
        }
    };
    files = flags.weights.iter().fold(files, NvidiaParser::weights);

    let imported = match args.open() {
        Err(error) if flags.outputs.is_empty() => return Err(error).context(needs("--output")),
        Err(error) if kind == FileKind::Uff && flags.inputs.is_empty() => {
            return Err(error).context(needs("--input"));
        }
        imported => imported.ok(),
    };
    let (inputs, outputs): (Vec<_>, Vec<_>) = match &imported {
        Some(model) => (
            model.inputs().iter().map(with_unit_batch).collect(),
            model.outputs().iter().map(|output| output.name().to_owned()).collect(),
        ),
        None => (
            flags.inputs.iter().map(|input| (input.name.clone(), input.shape.clone())).collect(),
            flags.outputs.clone(),
        ),
    };
    if kind == FileKind::Uff {
        let channels_first = flags.uff_order == Some(Order::Nchw)
            || imported.is_some_and(|model| is_channels_first(args, &model));
        for (name, shape) in &inputs {
            let order = match shape.len() {
                2 => UffInputOrder::Nc,
                4.. if !channels_first => UffInputOrder::Nhwc,
                _ => UffInputOrder::Nchw,
            };
            files = files.input(name, shape.get(1..).unwrap_or_default(), order);
        }
    }
    let batch = inputs.iter().filter_map(|(_, shape)| shape.first().copied()).max();
    Ok((outputs.iter().fold(files, NvidiaParser::output), batch.unwrap_or(1)))
}

fn caffe(args: &ModelArgs) -> Result<NvidiaParser> {
    let flags = &args.import;
    match (&flags.weights, flags.random_weights) {
        _ if flags.uff_order.is_some() => usage("--uff-order does not apply to a Caffe network"),
        _ if !flags.inputs.is_empty() => {
            usage("--input does not apply to NVIDIA's Caffe parser, which reads only the prototxt")
        }
        (Some(_), None) | (None, Some(DEFAULT_SEED)) => Ok(NvidiaParser::caffe(&args.file)),
        (None, Some(_)) => usage("NVIDIA's Caffe parser takes no seed for --random-weights"),
        _ => usage("NVIDIA's Caffe parser needs either --weights or --random-weights"),
    }
}

fn needs(flag: &str) -> String {
    format!("NVIDIA's parser needs {flag}, which cannot be worked out from this file")
}

fn with_unit_batch(input: &TensorInfo) -> (String, Vec<usize>) {
    let shape = input.shape().unwrap_or_default().iter().map(|dim| dim.fixed().unwrap_or(1));
    (input.name().to_owned(), shape.collect())
}

/// A graph's own layout is channels first if asking for that changes nothing.
fn is_channels_first(args: &ModelArgs, native: &Model) -> bool {
    let options = args.import.options().uff_order(UffOrder::Nchw);
    let nchw = Model::open_with(&args.file, &options).and_then(|model| model.to_onnx_bytes());
    matches!((nchw, native.to_onnx_bytes()), (Ok(nchw), Ok(native)) if nchw == native)
}
