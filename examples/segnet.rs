//! Segments pictures, as jetson-inference's `segnet` does. `docs/vision.md` has more.
//!
//! ```text
//! cargo segnet cat.jpg overlay.jpg
//! cargo segnet --model=fcn_resnet18.onnx --labels=classes.txt --colors=colors.txt photos/ out/
//! ```

mod common;

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use common::{Media, NetworkFlags, one_of};
use nvinfer::model::zoo;
use nvinfer::vision::{Layout, Palette, Preset, Render, Segmenter, Upsample};
use serde_json::json;

/// Segment a picture, a folder of them, or raw frames. With no --model, use the ResNet-18 that
/// `trt demo` fetched, made fully convolutional.
#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    media: Media,
    /// A file with a line "R G B" or "R G B A" for each class
    #[arg(long)]
    colors: Option<PathBuf>,
    /// How strongly the overlay shows the colours that have no alpha of their own, from 0 to 255
    #[arg(long, default_value_t = 150)]
    alpha: u8,
    /// What to write. The overlay, or else the mask, goes to OUTPUT, and the rest beside it
    #[arg(long, default_value = "overlay,mask", value_delimiter = ',', value_parser = one_of(
        [("overlay", Render::Overlay), ("mask", Render::Mask), ("classes", Render::Classes)]))]
    visualize: Vec<Render>,
    /// How the scores are brought to the picture's size
    #[arg(long, default_value = "linear", value_parser = one_of(
        [("point", Upsample::Nearest), ("linear", Upsample::Bilinear)]))]
    filter_mode: Upsample,
    /// The name or number of a class that no pixel gets [default: void, if there is one]
    #[arg(long)]
    ignore_class: Option<String>,
    /// For scores of one channel, where class 1 begins [default: 0.5]
    #[arg(long, allow_negative_numbers = true)]
    threshold: Option<f32>,
    /// The layout of the scores [default: the input's]
    #[arg(long, value_parser = one_of([("nchw", Layout::Nchw), ("nhwc", Layout::Nhwc)]))]
    output_layout: Option<Layout>,
    #[command(flatten)]
    network: NetworkFlags,
}

fn main() -> Result<()> {
    let flags: Flags = common::parse();
    let (frames, mut output) = flags.media.open()?;
    let palette = flags.colors.map(Palette::open).transpose()?.unwrap_or_default();
    let loaded = flags.network.load(Preset::JetsonSegnet, |weights, size| {
        let [width, height] = size.unwrap_or([448, 448]);
        Ok((zoo::resnet18_fcn(weights, height, width)?, Preset::JetsonOnnx))
    })?;

    let mut segmenter = match flags.output_layout {
        None => Segmenter::new(loaded.network, loaded.preprocess)?,
        Some(layout) => Segmenter::with_layout(loaded.network, loaded.preprocess, layout)?,
    };
    let labels = common::checked(loaded.labels, segmenter.class_count());
    segmenter.set_palette(&palette.alpha(flags.alpha))?;
    segmenter.set_upsample(flags.filter_mode);
    segmenter.set_render(if output.takes_pictures() { &flags.visualize } else { &[] });
    segmenter.set_ignored_class(match &flags.ignore_class {
        None => labels.find("void"),
        Some(name) => Some(
            (labels.find(name).or(name.parse().ok()))
                .with_context(|| format!("--ignore-class: no label is {name:?}"))?,
        ),
    })?;
    if let Some(threshold) = flags.threshold {
        segmenter.set_threshold(threshold)?;
    }

    let mut frames = frames.peekable();
    if let Some(first) = frames.peek().filter(|_| flags.network.profile) {
        common::print_profile(|report| segmenter.profile(first, report))?;
    }

    // Decoding, uploads and runs go on while this closure has a result.
    segmenter.segment_all(frames, |(name, _), result| {
        if let Some(picture) = result.overlay().or(result.mask()) {
            output.picture(&name, picture)?;
        }
        if let Some(mask) = result.overlay().and(result.mask()) {
            output.mask(&name, mask)?;
        }
        if let Some(classes) = result.classes() {
            output.classes(&name, classes, result.size())?;
        }

        let mut found: Vec<_> = result.pixel_counts().iter().copied().enumerate().collect();
        found.retain(|&(_, pixels)| pixels > 0);
        found.sort_by_key(|&(_, pixels)| Reverse(pixels));
        let all = result.size().iter().product::<usize>() as f64;
        let (mut lines, mut records) = (Vec::new(), Vec::new());
        for (class, pixels) in found {
            lines.push(format!("{:.1}% {}", 100.0 * f64::from(pixels) / all, labels.name(class)));
            records.push(json!({"class": class, "label": labels.name(class), "pixels": pixels}));
        }
        lines.truncate(5);
        output.report(&name, &lines, records)
    })?;
    output.finish()
}
