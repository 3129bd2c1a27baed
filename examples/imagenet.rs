//! Classifies pictures, as jetson-inference's `imagenet` does. `docs/vision.md` has more.
//!
//! ```text
//! cargo imagenet cat.jpg labelled.jpg
//! cargo imagenet --model=resnet18.onnx --labels=labels.txt --batch-size=8 photos/ --json=-
//! ```

mod common;

use anyhow::Result;
use clap::Parser;
use common::{Media, NetworkFlags};
use nvinfer::model::zoo;
use nvinfer::vision::{AsFrame, Classifier, Preset, Softmax};
use serde_json::json;

/// Classify a picture, a folder of them, or raw frames. With no --model, use the ResNet-18 that
/// `trt demo` fetched.
#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    media: Media,
    /// The least confidence that is reported
    #[arg(long, default_value_t = 0.01, value_parser = common::share)]
    threshold: f32,
    /// The most classes that are reported for each picture; 0 is all above the threshold
    #[arg(long, alias = "topK", default_value_t = 1)]
    top_k: usize,
    /// Report the scores as they are, as a tagging model needs
    #[arg(long)]
    no_softmax: bool,
    #[command(flatten)]
    network: NetworkFlags,
}

fn main() -> Result<()> {
    let flags: Flags = common::parse();
    let (frames, mut output) = flags.media.open()?;
    let loaded = flags.network.load(Preset::JetsonCaffe, |weights, size| {
        let mut model = zoo::resnet18(weights)?;
        size.map(|[width, height]| model.set_input_shape("image", &[1, 3, height, width]))
            .transpose()?;
        Ok((model, Preset::Timm))
    })?;

    let mut classifier = Classifier::new(loaded.network, loaded.preprocess)?;
    classifier.set_top_k(if flags.top_k == 0 { usize::MAX } else { flags.top_k });
    classifier.set_threshold(flags.threshold);
    classifier.set_softmax(if flags.no_softmax { Softmax::Never } else { Softmax::Auto });
    let labels = common::checked(loaded.labels, classifier.class_count());

    let mut frames = frames.peekable();
    if let Some(first) = frames.peek().filter(|_| flags.network.profile) {
        common::print_profile(|report| classifier.profile(first, report))?;
    }

    // Decoding, uploads and runs go on while this closure has a result.
    classifier.classify_all(frames, |(name, image), best| {
        let (mut lines, mut records) = (Vec::new(), Vec::new());
        for prediction in best {
            let (class, confidence) = (prediction.class, prediction.confidence);
            lines.push(format!("{:.2}% {}", 100.0 * confidence, labels.name(class)));
            records.push(
                json!({"class": class, "label": labels.name(class), "confidence": confidence}),
            );
        }
        if output.takes_pictures() {
            output.picture(&name, common::captioned(image.as_frame(), &lines)?.as_frame())?;
        }
        output.report(&name, &lines, records)
    })?;
    output.finish()
}
