//! Gives each object that a detector finds to a classifier, with the cropping and the resizing on the GPU.
//!
//! ```text
//! cargo run --release --features vision --example crops -- yolov8n.onnx resnet18.onnx labels.txt street.jpg
//! ```

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use nvinfer::vision::{
    AsFrame, Detector, Fit, Image, Labels, Network, Preprocess, Preprocessor, Preset,
};
use nvinfer::{Builder, Model, Precision};

/// Classify each object that a detector finds.
#[derive(Parser)]
struct Flags {
    /// A detector's model
    detector: PathBuf,
    /// A classifier's model, which takes ImageNet's normalisation
    classifier: PathBuf,
    /// The classifier's labels
    labels: PathBuf,
    /// A picture
    picture: PathBuf,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let (photo, labels) = (Image::open(flags.picture)?, Labels::open(flags.labels)?);
    let builder = Builder::new().precision(Precision::Fp16);
    let mut detector = Detector::new(Network::build(&builder, &Model::open(flags.detector)?))?;

    let engine = builder.max_batch_size(16).build(&Model::open(flags.classifier)?)?;
    let (input, output) = (engine.inputs()[0].name(), engine.outputs()[0].name());
    let steps = Preprocess::from(Preset::Torchvision).fit(Fit::Stretch);
    let (mut preprocessor, mut context) =
        (Preprocessor::new(&engine, input, steps)?, engine.context()?);

    for objects in detector.detect(&photo)?.chunks(preprocessor.max_batch_size()) {
        let crops = objects.iter().map(|object| photo.as_frame().crop(object.bounds));
        let batch = preprocessor.run(crops.collect::<Result<Vec<_>, _>>()?)?;
        let scores: &[f32] = context.run([(input, &batch)])?.get(output)?;
        for (object, scores) in objects.iter().zip(scores.chunks(scores.len() / objects.len())) {
            let best = (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
            let (found, named) =
                (detector.labels().name(object.class), labels.name(best.unwrap_or(0)));
            println!("{found} at {:.0?}: {named}", object.bounds);
        }
    }
    Ok(())
}
