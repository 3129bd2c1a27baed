//! The options that say how a frame becomes a network's input.

use std::fmt;
use std::str::FromStr;

use nvinfer_model::{DataType, Tensor, TensorInfo, f16};

use super::AsFrame;
use super::recipe::Recipe;
use super::shapes::ImageInput;
use crate::error::{Error, Result};

/// How a frame is brought to the network's width and height.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Fit {
    /// All of it, with its proportions changed.
    #[default]
    Stretch,
    /// Its centre, with its proportions kept. The value, from 0.01 to 1, is the share of
    /// the short side that is kept: 0.875 resizes that side to 256 for an input of 224.
    Crop(f64),
    /// All of it, with its proportions kept, between bars of this RGB colour.
    Letterbox([u8; 3]),
    /// The same, but in the top left corner and with its size rounded down, as YOLOX wants.
    Corner([u8; 3]),
}

/// How pixels are resampled: the width first, and then the height.
///
/// Pillow 13 takes the height first where that shrinks much more, and then rounds differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resize {
    /// One pixel, rounding down, as in jetson-inference and OpenCV's `INTER_NEAREST`.
    Nearest,
    /// Two by two pixels: OpenCV's `INTER_LINEAR`, to the bit.
    #[default]
    Bilinear,
    /// Pillow's `BILINEAR`, to the bit. It averages all the pixels that it shrinks.
    AntialiasedBilinear,
    /// Pillow's `BICUBIC`, to the bit.
    AntialiasedBicubic,
}

/// The order of a network's three input channels. A network with one channel is given luma.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChannelOrder {
    /// Red first.
    #[default]
    Rgb,
    /// Blue first, as Caffe's models want.
    Bgr,
}

/// How a frame becomes a network's input: it is resized, and each byte becomes
/// `(byte - mean) * scale`. Size, layout (NCHW or NHWC) and type (FP32 or FP16) are the input's.
///
/// Per-channel values are in the network's [`ChannelOrder`]; with one channel the first counts.
///
/// ```
/// use nvinfer::vision::{Image, PixelFormat, Preprocess, Preset};
/// use nvinfer::{DataType, TensorInfo};
///
/// let input = TensorInfo::new("image", DataType::F32, Some([1, 3, 224, 224].map(Into::into).into()));
/// let photo = Image::new([640, 480], PixelFormat::Rgb)?;
/// let tensor = Preprocess::from(Preset::Timm).apply([&photo, &photo], &input)?;
/// assert_eq!(tensor.shape(), [2, 3, 224, 224]);
/// # Ok::<(), nvinfer::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Preprocess {
    pub(crate) fit: Fit,
    pub(crate) resize: Resize,
    pub(crate) order: ChannelOrder,
    pub(crate) mean: [f32; 3],
    pub(crate) mean_image: Option<Tensor>,
    pub(crate) scale: [f32; 3],
}

impl Default for Preprocess {
    fn default() -> Self {
        Preprocess {
            fit: Fit::default(),
            resize: Resize::default(),
            order: ChannelOrder::default(),
            mean: [0.0; 3],
            mean_image: None,
            scale: [1.0; 3],
        }
    }
}

impl Preprocess {
    /// A bilinear stretch to RGB values from 0 to 255. A [`Preset`] is another start.
    pub fn new() -> Self {
        Preprocess::default()
    }

    /// Stretches, crops or letterboxes.
    pub fn fit(self, fit: Fit) -> Self {
        Preprocess { fit, ..self }
    }

    /// Chooses the resampling filter.
    pub fn resize(self, resize: Resize) -> Self {
        Preprocess { resize, ..self }
    }

    /// Says which channel the network wants first.
    pub fn order(self, order: ChannelOrder) -> Self {
        Preprocess { order, ..self }
    }

    /// Subtracts `mean`, on the scale of 0 to 255, in place of any earlier mean.
    pub fn mean(self, mean: [f32; 3]) -> Self {
        Preprocess { mean, mean_image: None, ..self }
    }

    /// Subtracts an image, in place of any earlier mean. It is `[1, C, H, W]` or `[C, H, W]`, as
    /// `model::caffe::read_binaryproto` gives it. Of one that is larger than the input the centre
    /// is used, as in Caffe.
    pub fn mean_image(self, mean: Tensor) -> Self {
        Preprocess { mean: [0.0; 3], mean_image: Some(mean), ..self }
    }

    /// Multiplies by `scale`, after the mean.
    pub fn scale(self, scale: [f32; 3]) -> Self {
        Preprocess { scale, ..self }
    }

    /// Sets mean and scale as torchvision states them: `(byte / 255 - mean) / deviation`.
    pub fn normalize(self, mean: [f32; 3], deviation: [f32; 3]) -> Self {
        self.mean(mean.map(|mean| mean * 255.0)).scale(deviation.map(|d| 1.0 / (255.0 * d)))
    }

    /// Does the work on the CPU, giving the same bits as the GPU. The tensor has the type and shape
    /// of `input`, except that its first axis is the number of frames.
    pub fn apply(
        &self,
        frames: impl IntoIterator<Item: AsFrame>,
        input: &TensorInfo,
    ) -> Result<Tensor> {
        let mut recipe = Recipe::new(self, ImageInput::declared(input)?)?;
        let (mut values, mut count) = (Vec::new(), 0);
        for frame in frames {
            values.extend(recipe.on_cpu(frame.as_frame().pixels()?));
            count += 1;
        }
        tensor(values, &recipe.input, count)
    }
}

/// One line, such as `letterbox on 114, bilinear, RGB, byte / 255`.
impl fmt::Display for Preprocess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: [f32; 3]| match values.map(|it| (f64::from(it) * 1e3).round() / 1e3) {
            [a, b, c] if a == b && b == c => a.to_string(),
            all => format!("{all:?}"),
        };
        let fit = match self.fit {
            Fit::Stretch => "stretch".to_owned(),
            Fit::Crop(share) => format!("crop of {share}"),
            Fit::Letterbox(fill) => format!("letterbox on {}", list(fill.map(f32::from))),
            Fit::Corner(fill) => format!("top left corner on {}", list(fill.map(f32::from))),
        };
        let resize = match self.resize {
            Resize::Nearest => "nearest",
            Resize::Bilinear => "bilinear",
            Resize::AntialiasedBilinear => "antialiased bilinear",
            Resize::AntialiasedBicubic => "antialiased bicubic",
        };
        let order = if self.order == ChannelOrder::Rgb { "RGB" } else { "BGR" };
        write!(f, "{fit}, {resize}, {order}, ")?;
        match &self.mean_image {
            Some(_) => write!(f, "(byte - mean image)")?,
            None if self.mean == [0.0; 3] => write!(f, "byte")?,
            None => write!(f, "(byte - {})", list(self.mean))?,
        }
        write!(f, " / {}", list(self.scale.map(f32::recip)))
    }
}

/// `count` frames' values, as `input` takes them.
pub(crate) fn tensor(values: Vec<f32>, input: &ImageInput, count: usize) -> Result<Tensor> {
    let shape = input.planes.shape(count);
    Ok(match input.data_type {
        DataType::F16 => Tensor::new(shape, values.into_iter().map(f16::from_f32).collect())?,
        _ => Tensor::new(shape, values)?,
    })
}

/// The preprocessing of a well-known family of models. It parses from, and prints as, its name in
/// lower case with hyphens, such as `jetson-onnx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// jetson-inference's for ONNX models: nearest stretch, RGB, ImageNet's mean and deviation.
    JetsonOnnx,
    /// jetson-inference's for other classifiers: nearest stretch, BGR less ImageNet's mean.
    JetsonCaffe,
    /// jetson-inference's for other segmenters: nearest stretch, BGR from 0 to 255.
    JetsonSegnet,
    /// jetson-inference's for Inception-v4: nearest stretch, RGB from -1 to 1.
    JetsonInception,
    /// torchvision's: antialiased bilinear crop of 0.875, ImageNet's mean and deviation.
    Torchvision,
    /// timm's for its ResNets: antialiased bicubic crop of 0.95, ImageNet's mean and deviation.
    Timm,
    /// Bilinear stretch, RGB from 0 to 1.
    Unit,
}

impl Preset {
    /// Every preset.
    pub const ALL: &[Preset] = &[
        Preset::JetsonOnnx,
        Preset::JetsonCaffe,
        Preset::JetsonSegnet,
        Preset::JetsonInception,
        Preset::Torchvision,
        Preset::Timm,
        Preset::Unit,
    ];

    /// The name that it parses from.
    pub fn name(self) -> &'static str {
        match self {
            Preset::JetsonOnnx => "jetson-onnx",
            Preset::JetsonCaffe => "jetson-caffe",
            Preset::JetsonSegnet => "jetson-segnet",
            Preset::JetsonInception => "jetson-inception",
            Preset::Torchvision => "torchvision",
            Preset::Timm => "timm",
            Preset::Unit => "unit",
        }
    }
}

impl From<Preset> for Preprocess {
    fn from(preset: Preset) -> Self {
        let imagenet = Preprocess::new().normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        let nearest = Preprocess::new().resize(Resize::Nearest);
        match preset {
            Preset::JetsonOnnx => imagenet.resize(Resize::Nearest),
            Preset::JetsonCaffe => {
                nearest.order(ChannelOrder::Bgr).mean([104.006_99, 116.668_77, 122.678_92])
            }
            Preset::JetsonSegnet => nearest.order(ChannelOrder::Bgr),
            Preset::JetsonInception => nearest.normalize([0.5; 3], [0.5; 3]),
            Preset::Torchvision => {
                imagenet.resize(Resize::AntialiasedBilinear).fit(Fit::Crop(0.875))
            }
            Preset::Timm => imagenet.resize(Resize::AntialiasedBicubic).fit(Fit::Crop(0.95)),
            Preset::Unit => Preprocess::new().scale([1.0 / 255.0; 3]),
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Preset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Preset::ALL.iter().copied().find(|preset| preset.name() == name).ok_or_else(|| {
            let known: Vec<&str> = Preset::ALL.iter().map(|preset| preset.name()).collect();
            let reason = format!("{name:?} is none of {}", known.join(", "));
            Error::InvalidOption { option: "preset", reason }
        })
    }
}
