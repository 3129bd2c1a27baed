//! Moving the work at a model's two ends into the kernels before and after its engine.

use nvinfer_model::ends::{self, Shift};
use nvinfer_model::{Model, Stretch};

use super::network::{Ports, Runs, only_input};
use super::{Layout, Network, Preprocess};
use crate::error::Result;
use crate::image::shapes::ImageInput;

impl Network {
    /// Changes the model and the preprocessing, and gives the upsampling that a segmenter must now do:
    /// across, and down. `scores` is given for a segmenter, and holds any layout that was asked for.
    pub(super) fn take_over(
        &mut self,
        preprocess: &mut Preprocess,
        ports: &Ports,
        scores: Option<Option<Layout>>,
    ) -> Result<Option<[Stretch; 2]>> {
        let model = match &mut self.runs {
            Runs::Build(builder, model) if builder.folds(self.fold)? => model,
            #[cfg(feature = "reference")]
            Runs::Reference(model) if self.fold == Some(true) => model,
            _ => return Ok(None),
        };
        // Choosing outputs drops the inputs that they do not need, and the ports name them all.
        if ports.constants.is_empty() {
            model.select_outputs(&Vec::from_iter(ports.outputs.iter().map(String::as_str)))?;
        }
        // An offset becomes part of the mean, which a scale of zero would wipe out.
        if !preprocess.scale.contains(&0.0)
            && let Some(Shift { channels, nodes }) = ends::take_shift(model)?
        {
            log::info!("the input kernel does the work of {}", nodes.join(", "));
            for (channel, (factor, offset)) in channels.into_iter().enumerate() {
                let scale = f64::from(preprocess.scale[channel]) * factor;
                preprocess.mean[channel] -= (offset / scale) as f32;
                preprocess.scale[channel] = scale as f32;
            }
        }
        if scores.and_then(|layout| layout.or(input_layout(model))) != Some(Layout::Nchw) {
            return Ok(None);
        }
        Ok(ends::take_upsampling(model)?.map(|taken| {
            log::info!("the argmax kernel does the work of {}", taken.nodes.join(", "));
            taken.axes
        }))
    }
}

fn input_layout(model: &Model) -> Option<Layout> {
    Some(ImageInput::declared(only_input(&model.inputs()).ok()?).ok()?.planes.layout)
}
