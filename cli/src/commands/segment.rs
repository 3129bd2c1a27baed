//! `trt segment`.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nvinfer::model::zoo;
use nvinfer::vision::{Layout, Palette, Preset, Render, Segmenter, Upsample};
use serde_json::json;

use crate::args::one_of;
use crate::media::{self, Media, NetworkFlags};

/// Segment pictures or video; with no --model, by the ResNet-18 that `trt demo` fetched, made fully convolutional
#[derive(Args)]
pub struct Segment {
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
    media: Media,
    #[command(flatten)]
    network: NetworkFlags,
}

impl Segment {
    /// Segments each frame of the input, and writes the results.
    pub fn run(mut self) -> Result<()> {
        let job = self.media.open(self.network.files().chain(&self.colors))?;
        if !job.output.takes_pictures() {
            self.visualize.clear();
        } else if !job.output.takes_files() {
            ensure!(
                !self.visualize.contains(&Render::Classes),
                "--visualize=classes needs a file or a folder"
            );
            let has_overlay = self.visualize.contains(&Render::Overlay);
            self.visualize.retain(|&render| render == Render::Overlay || !has_overlay);
        }
        let palette = self.colors.map(Palette::open).transpose()?.unwrap_or_default();
        let (subject, preprocess, labels) =
            self.network.open_or_demo(Preset::JetsonSegnet, |weights, size| {
                let [width, height] = size.unwrap_or([448, 448]);
                Ok((zoo::resnet18_fcn(weights, height, width)?, Preset::JetsonOnnx))
            })?;
        let make = |network| match self.output_layout {
            None => Segmenter::new(network, preprocess.clone()),
            Some(layout) => Segmenter::with_layout(network, preprocess.clone(), layout),
        };
        let mut segmenter = self.network.load(&subject, &preprocess, job.source_count(), make)?;
        media::check_labels(&labels, segmenter.class_count());
        segmenter.set_palette(&palette.alpha(self.alpha))?;
        segmenter.set_upsample(self.filter_mode);
        segmenter.set_render(&self.visualize);
        let ignored =
            self.ignore_class.map(|name| media::find_class(&labels, "--ignore-class", &name));
        segmenter.set_ignored_class(ignored.transpose()?.or(labels.find("void")))?;
        self.threshold.map_or(Ok(()), |threshold| segmenter.set_threshold(threshold))?;

        job.run(|mut frames, output| {
            if let Some(first) = self.network.profile.then(|| frames.peek()).flatten() {
                media::print_profile(|report| segmenter.profile(first, report))?;
            }
            // Decoding, uploads and runs go on while this closure has a result.
            segmenter.segment_all(frames, |item, result| {
                if let Some(picture) = result.overlay().or(result.mask()) {
                    output.picture(&item, picture)?;
                }
                if let Some(mask) = result.overlay().and(result.mask()) {
                    mask.save(output.beside(&item, ".mask.png")?)?;
                }
                if let Some(classes) = result.classes() {
                    let (path, [width, height]) = (output.beside(&item, ".classes.png")?, result.size());
                    let (bytes, grey) = (bytemuck::cast_slice(classes), image::ColorType::L16);
                    image::save_buffer(&path, bytes, width as u32, height as u32, grey)
                        .with_context(|| format!("cannot write {}", path.display()))?;
                }

                let mut found: Vec<_> = result.pixel_counts().iter().copied().enumerate().collect();
                found.retain(|&(_, pixels)| pixels > 0);
                found.sort_by_key(|&(_, pixels)| Reverse(pixels));
                let all = result.size().iter().product::<usize>() as f64;
                let line = |&(class, pixels): &(usize, u32)| format!("{:.1}% {}", 100.0 * f64::from(pixels) / all, labels.name(class));
                let summary = Vec::from_iter(found.iter().take(5).map(line)).join("; ");
                let records = found.iter().map(|&(class, pixels)| json!({"class": class, "label": labels.name(class), "pixels": pixels}));
                output.report(&item, &summary, "classes", || records.collect())
            })
        })
    }
}
