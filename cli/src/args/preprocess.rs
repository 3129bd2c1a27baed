//! From flags to preprocessing.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use nvinfer::model::caffe::read_binaryproto;
use nvinfer::vision::{ChannelOrder, Fit, Preprocess, Preset, Resize};

#[derive(clap::Args)]
#[command(next_help_heading = "Preprocessing: (byte - mean) / std, in the network's channel order")]
pub struct PreprocessFlags {
    /// What the other flags start from
    #[arg(long, value_parser = one_of(Preset::ALL.iter().map(|&preset| (preset.name(), preset))))]
    pub preset: Option<Preset>,
    /// "stretch", "letterbox", or the share of the short side that a centre crop keeps
    #[arg(long, value_parser = fit)]
    fit: Option<Fit>,
    /// The filter; Pillow's are antialiased
    #[arg(long, value_parser = one_of([
        ("nearest", Resize::Nearest),
        ("bilinear", Resize::Bilinear),
        ("pillow-bilinear", Resize::AntialiasedBilinear),
        ("pillow-bicubic", Resize::AntialiasedBicubic),
    ]))]
    resize: Option<Resize>,
    /// The network's channel order
    #[arg(long, value_parser = one_of([("rgb", ChannelOrder::Rgb), ("bgr", ChannelOrder::Bgr)]))]
    order: Option<ChannelOrder>,
    /// One number, or three with commas between
    #[arg(long, value_parser = per_channel, allow_hyphen_values = true, alias = "mean-pixel")]
    mean: Option<[f32; 3]>,
    /// A mean image, as a .binaryproto file
    #[arg(long, conflicts_with = "mean")]
    pub mean_file: Option<PathBuf>,
    /// One number, or three with commas between
    #[arg(long, value_parser = per_channel, allow_hyphen_values = true)]
    std: Option<[f32; 3]>,
}

/// Parses a flag whose values are these names.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let (names, values): (Vec<&str>, Vec<T>) = choices.into_iter().unzip();
    PossibleValuesParser::new(names.clone()).map(move |name| {
        values[names
            .iter()
            .position(|known| known.eq_ignore_ascii_case(&name))
            .expect("clap checked it")]
    })
}

fn fit(text: &str) -> Result<Fit> {
    match (text, text.parse()) {
        ("stretch", _) => Ok(Fit::Stretch),
        ("letterbox", _) => Ok(Fit::Letterbox([0; 3])),
        (_, Ok(share)) => Ok(Fit::Crop(share)),
        _ => bail!("it is not stretch, letterbox or a number"),
    }
}

fn per_channel(text: &str) -> Result<[f32; 3]> {
    match *text.split(',').map(|word| word.trim().parse()).collect::<Result<Vec<f32>, _>>()? {
        [all] => Ok([all; 3]),
        [first, second, third] => Ok([first, second, third]),
        _ => bail!("it is not one number or three"),
    }
}

impl PreprocessFlags {
    /// Whether the flags say what is subtracted.
    pub fn gives_mean(&self) -> bool {
        self.preset.is_some() || self.mean.is_some() || self.mean_file.is_some()
    }

    /// The flags' preset, or else `default`, with the other flags applied.
    pub fn over(&self, default: Preprocess) -> Result<Preprocess> {
        let mut steps = self.preset.map_or(default, Preprocess::from);
        steps = self.fit.into_iter().fold(steps, Preprocess::fit);
        steps = self.resize.into_iter().fold(steps, Preprocess::resize);
        steps = self.order.into_iter().fold(steps, Preprocess::order);
        steps = self.mean.into_iter().fold(steps, Preprocess::mean);
        steps = self.std.map(|std| std.map(f32::recip)).into_iter().fold(steps, Preprocess::scale);
        let mean_image = self.mean_file.as_ref().map(read_binaryproto).transpose()?;
        Ok(mean_image.into_iter().fold(steps, Preprocess::mean_image))
    }
}
