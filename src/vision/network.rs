//! What a classifier, a segmenter or a detector runs, and which of its tensors it uses.

use nvinfer_model::{DataType, Dim, Tensor, TensorInfo};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::image::shapes::{Planes, unsuitable};

/// What a [`Classifier`](super::Classifier), a [`Segmenter`](super::Segmenter) or a
/// [`Detector`](super::Detector) runs.
///
/// An `&Engine` converts to one, so naming this type is needed only for its options. The network
/// has one input, for pictures. If its width and height are dynamic, they are those that the engine
/// was tuned for.
#[derive(Clone, Debug)]
#[must_use]
pub struct Network {
    pub(super) runs: Runs,
    pub(super) output: Option<String>,
    pub(super) mapped_memory: Option<bool>,
    #[cfg(feature = "model")]
    pub(super) fold: Option<bool>,
}

#[derive(Clone, Debug)]
pub(super) enum Runs {
    Engine(Engine),
    #[cfg(feature = "model")]
    Build(Box<crate::build::Builder>, nvinfer_model::Model),
    #[cfg(feature = "reference")]
    Reference(nvinfer_model::Model),
}

impl From<&Engine> for Network {
    fn from(engine: &Engine) -> Self {
        Network::of(Runs::Engine(engine.clone()))
    }
}

impl Network {
    fn of(runs: Runs) -> Self {
        Network {
            runs,
            output: None,
            mapped_memory: None,
            #[cfg(feature = "model")]
            fold: None,
        }
    }

    /// Lets the classifier, segmenter or detector build the engine, without the work that its own
    /// kernels can do for nothing. See [`Network::fold`].
    #[cfg(feature = "model")]
    pub fn build(builder: &crate::build::Builder, model: &nvinfer_model::Model) -> Self {
        Network::of(Runs::Build(Box::new(builder.clone()), model.clone()))
    }

    /// Runs `model`, and the twins of all the kernels, on the CPU. It needs no GPU and no TensorRT.
    #[cfg(feature = "reference")]
    pub fn reference(model: &nvinfer_model::Model) -> Self {
        Network::of(Runs::Reference(model.clone()))
    }

    /// Whether the kernels take over a model's first and last steps: factors and offsets on the
    /// input, and a segmenter's bilinear upsampling, whose full-size scores are then never written.
    ///
    /// By default they do so for [`Network::build`], unless its builder makes no rewrites. With a
    /// calibration, samples or pins, which are for the whole model, they do not, and `true` is an
    /// error. An engine that is already built has nothing to take over.
    #[cfg(feature = "model")]
    pub fn fold(self, fold: bool) -> Self {
        Network { fold: Some(fold), ..self }
    }

    /// Names the output that holds the scores, or a YOLO's boxes, for a network that has several.
    pub fn output(self, name: impl Into<String>) -> Self {
        Network { output: Some(name.into()), ..self }
    }

    /// Whether kernels read frames and write answers in host memory, with no upload or download.
    /// By default they do so on an integrated GPU, such as a Jetson's.
    pub fn mapped_memory(self, mapped: bool) -> Self {
        Network { mapped_memory: Some(mapped), ..self }
    }
}

#[cfg(not(feature = "model"))]
impl Network {
    /// With no models, there is nothing to take over.
    pub(super) fn take_over(
        &mut self,
        _: &mut super::Preprocess,
        _: &Ports,
        _: Option<Option<super::Layout>>,
    ) -> Result<Option<[nvinfer_model::Stretch; 2]>> {
        Ok(None)
    }
}

pub(super) fn names(tensors: &[TensorInfo]) -> Vec<&str> {
    tensors.iter().map(TensorInfo::name).collect()
}

pub(super) fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Network { reason: reason.into() })
}

pub(super) fn only_input(inputs: &[TensorInfo]) -> Result<&TensorInfo> {
    match inputs {
        [input] => Ok(input),
        _ => refuse(format!("it must have one input, and has {:?}", names(inputs))),
    }
}

/// The input or output `name` among `tensors`.
pub(super) fn find<'a>(tensors: &'a [TensorInfo], name: &str) -> Result<&'a TensorInfo> {
    let missing = || refuse(format!("it has no output {name:?}; it has {:?}", names(tensors)));
    tensors.iter().find(|tensor| tensor.name() == name).map_or_else(missing, Ok)
}

impl Network {
    pub(super) fn inputs_and_outputs(&self) -> [Vec<TensorInfo>; 2] {
        match &self.runs {
            Runs::Engine(engine) => [engine.inputs(), engine.outputs()].map(<[_]>::to_vec),
            #[cfg(feature = "model")]
            Runs::Build(_, model) => [model.inputs(), model.outputs()],
            #[cfg(feature = "reference")]
            Runs::Reference(model) => [model.inputs(), model.outputs()],
        }
    }

    /// The ports of a classifier or a segmenter.
    pub(super) fn scoring_ports(&self) -> Result<Ports> {
        let [inputs, outputs] = self.inputs_and_outputs();
        let image = only_input(&inputs)?.name().to_owned();
        let scores = match (&self.output, &outputs[..]) {
            (Some(name), _) => find(&outputs, name)?,
            (None, [only]) => only,
            (None, _) => {
                let known = names(&outputs);
                return refuse(format!("say which of its outputs {known:?} holds the scores"));
            }
        };
        Ok(Ports { image, constants: Vec::new(), outputs: vec![scores.name().to_owned()] })
    }
}

/// The tensors of a network that a task uses. The inputs are all that it has.
#[derive(Clone, Debug)]
pub(super) struct Ports {
    pub image: String,
    pub constants: Vec<(String, Constant)>,
    pub outputs: Vec<String>,
}

/// What an input beside the picture holds for each frame.
#[derive(Clone, Copy, Debug)]
pub(super) enum Constant {
    Ones,
    /// The width and the height of the picture's input.
    Size,
}

impl Constant {
    pub fn tensor(self, info: &TensorInfo, shape: Vec<usize>, image: Planes) -> Result<Tensor> {
        let value = |index: usize| match self {
            Constant::Ones => 1,
            Constant::Size => image.size()[index % 2] as i64,
        };
        let values = (0..shape.iter().product()).map(value).collect();
        Ok(Tensor::new(shape, values)?.cast(info.data_type())?)
    }
}

/// An output that a task reads.
#[derive(Clone, Debug)]
pub(super) struct OutputInfo {
    pub info: TensorInfo,
    /// The shape of one frame's part, whose product is from 1 to `i32::MAX`.
    pub axes: Vec<usize>,
}

impl OutputInfo {
    /// `shape` is the one that the output has in a run of `batch` frames.
    pub fn new(output: &TensorInfo, shape: &[usize], batch: usize) -> Result<Self> {
        let dims = shape.iter().map(Dim::from).collect();
        let info = TensorInfo::new(output.name(), output.data_type(), Some(dims));
        let axes = match shape {
            [first, axes @ ..] if *first == batch => axes,
            _ if batch == 1 => shape,
            _ => {
                return unsuitable(
                    &info,
                    &format!("does not start with the batch, which is {batch}"),
                );
            }
        };
        if !(1..=i32::MAX as usize).contains(&axes.iter().product()) {
            return unsuitable(&info, "must hold from 1 to 2147483647 scores for each frame");
        }
        Ok(OutputInfo { axes: axes.to_vec(), info })
    }

    /// Refuses any type but `F32` and `F16`.
    pub fn floats(&self) -> Result<&Self> {
        match self.info.data_type() {
            DataType::F32 | DataType::F16 => Ok(self),
            _ => unsuitable(
                &self.info,
                "must hold f32 or f16 scores; choose the tensor before any argmax",
            ),
        }
    }

    pub fn is_half(&self) -> bool {
        self.info.data_type() == DataType::F16
    }

    pub fn len(&self) -> usize {
        self.axes.iter().product()
    }
}
