//! The flags that say how objects are drawn.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nvinfer::vision::{Detector, Mark, Overlay, Palette};

use crate::args::one_of;
use crate::media::share;

/// jetson-inference's names.
const MARKS: [(&str, Option<Mark>); 9] = [
    ("box", Some(Mark::Fill)),
    ("lines", Some(Mark::Outline)),
    ("labels", Some(Mark::Label)),
    ("conf", Some(Mark::Confidence)),
    ("track", Some(Mark::Track)),
    ("keypoints", Some(Mark::Keypoints)),
    ("links", Some(Mark::Links)),
    ("mask", Some(Mark::Mask)),
    ("none", None),
];

#[derive(Args)]
#[command(next_help_heading = "Drawing")]
pub struct DrawingFlags {
    /// What is drawn; box fills a box, and lines outlines it
    #[arg(long, value_delimiter = ',', default_value = "lines,labels,conf,track,keypoints,links,mask", value_parser = one_of(MARKS))]
    overlay: Vec<std::option::Option<Mark>>,
    /// A file with a line "R G B" or "R G B A" for each class
    #[arg(long, value_name = "FILE")]
    pub colors: Option<PathBuf>,
    /// How strongly boxes and masks are filled, from 0 to 255
    #[arg(long, default_value_t = 120)]
    alpha: u8,
    /// A keypoint's radius, as a share of the longer side [default: 0.0052]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    keypoint_scale: Option<f32>,
    /// The same for half of a link's width [default: 0.0013]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    link_scale: Option<f32>,
}

impl DrawingFlags {
    pub fn palette(&self) -> Result<Option<Palette>> {
        Ok(self
            .colors
            .as_ref()
            .map(Palette::open)
            .transpose()?
            .map(|palette| palette.alpha(self.alpha)))
    }

    pub fn overlay(&self, detector: &Detector, palette: Option<Palette>) -> Result<Overlay> {
        let mut overlay = detector.overlay()?;
        overlay.set_marks(&Vec::from_iter(self.overlay.iter().flatten().copied()));
        overlay.set_alpha(self.alpha);
        palette.into_iter().for_each(|palette| overlay.set_palette(palette));
        self.keypoint_scale.into_iter().for_each(|scale| overlay.set_keypoint_scale(scale));
        self.link_scale.into_iter().for_each(|scale| overlay.set_link_scale(scale));
        Ok(overlay)
    }
}
