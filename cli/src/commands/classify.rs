//! `trt classify`.

use anyhow::Result;
use clap::Args;
use nvinfer::model::zoo;
use nvinfer::vision::{Classifier, Overlay, Preset, Softmax};
use serde_json::json;

use crate::media::{self, Media, NetworkFlags};

/// Classify pictures or video; with no --model, by the ResNet-18 that `trt demo` fetched
#[derive(Args)]
pub struct Classify {
    /// The least confidence that is reported
    #[arg(long, default_value_t = 0.01, value_parser = media::share)]
    threshold: f32,
    /// The most classes that are reported for each picture; 0 is all above the threshold
    #[arg(long, alias = "topK", default_value_t = 1)]
    top_k: usize,
    /// Report the scores as they are, as a tagging model needs
    #[arg(long)]
    no_softmax: bool,
    #[command(flatten)]
    media: Media,
    #[command(flatten)]
    network: NetworkFlags,
}

impl Classify {
    /// Classifies each frame of the input, and writes the results.
    pub fn run(self) -> Result<()> {
        let job = self.media.open(self.network.files())?;
        let (subject, preprocess, labels) =
            self.network.open_or_demo(Preset::JetsonCaffe, |weights, size| {
                let mut model = zoo::resnet18(weights)?;
                size.map(|[width, height]| model.set_input_shape("image", &[1, 3, height, width]))
                    .transpose()?;
                Ok((model, Preset::Timm))
            })?;
        let make = |network| Classifier::new(network, preprocess.clone());
        let mut classifier = self.network.load(&subject, &preprocess, job.source_count(), make)?;
        classifier.set_top_k(if self.top_k == 0 { usize::MAX } else { self.top_k });
        classifier.set_threshold(self.threshold);
        classifier.set_softmax(if self.no_softmax { Softmax::Never } else { Softmax::Auto });
        media::check_labels(&labels, classifier.class_count());
        let mut overlay =
            Overlay::new(classifier.context().map(|context| context.engine().device()))?;
        overlay.set_format(job.output.format())?;

        job.run(|mut frames, output| {
            if let Some(first) = self.network.profile.then(|| frames.peek()).flatten() {
                media::print_profile(|report| classifier.profile(first, report))?;
            }
            // Decoding, uploads and runs go on while this closure has a result.
            classifier.classify_all(frames, |item, best| {
                let lines = best.iter().map(|it| format!("{:.2}% {}", 100.0 * it.confidence, labels.name(it.class)));
                let lines = Vec::from_iter(lines);
                if output.takes_pictures() {
                    output.picture(&item, overlay.caption(&item, &lines)?)?;
                }
                let records =
                    best.iter().map(|it| json!({"class": it.class, "label": labels.name(it.class), "confidence": it.confidence}));
                let summary = if lines.is_empty() { "no class".to_owned() } else { lines.join("; ") };
                output.report(&item, &summary, "classes", || records.collect())
            })
        })
    }
}
