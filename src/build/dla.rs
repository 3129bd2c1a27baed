//! Building for a deep learning accelerator.

use nvinfer_sys::ILayer;
use nvinfer_sys::portable::copy_string;

use super::compile::BuildNetwork;
use super::config::Config;
use crate::error::{Error, Result};
use crate::plan::{Placement, Processor};
use crate::trt::dla::checked_core;

/// Which deep learning accelerator to build for: see [`Builder::dla`](crate::Builder::dla).
///
/// The calls behind this are checked against each version's headers. They have not run on a DLA.
///
/// ```
/// use nvinfer::{Builder, Dla, Precision};
///
/// let builder = Builder::new().precision(Precision::Fp16).dla(Dla::core(0).gpu_fallback(true));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Dla {
    pub(super) core: usize,
    pub(super) gpu_fallback: bool,
}

impl Dla {
    /// The core with this index, counted from 0.
    pub fn core(index: usize) -> Self {
        Dla { core: index, gpu_fallback: false }
    }

    /// Whether the GPU runs the layers that a DLA cannot. The default is `false`, with which the
    /// build fails and names them.
    pub fn gpu_fallback(mut self, allowed: bool) -> Self {
        self.gpu_fallback = allowed;
        self
    }
}

/// Gives the network to the DLA, and asks which layers it takes. The answer depends on the
/// precision and the shapes, so `config` must be otherwise complete.
pub(super) fn configure(
    dla: Dla,
    network: &BuildNetwork,
    config: &Config,
) -> Result<Vec<Placement>> {
    if dla.gpu_fallback {
        config.set_flag("BuilderFlag::kGPU_FALLBACK")?;
    }
    let (trt, config) = (network.trt.sys(), config.as_ptr());
    // SAFETY: the builder, the configuration and the network are live; each value is this
    // version's; and the network owns its layers.
    unsafe {
        let core = checked_core(dla.core, trt.IBuilder_getNbDLACores(network.builder())?)?;
        trt.IBuilderConfig_setDefaultDeviceType(config, trt.value("DeviceType::kDLA")?)?;
        trt.IBuilderConfig_setDLACore(config, core)?;
        let place = |(layer, _): (*mut ILayer, _)| {
            let on_dla = trt.IBuilderConfig_canRunOnDLA(config, layer)?;
            Ok(Placement {
                layer: copy_string(trt.ILayer_getName(layer)?)?.to_string_lossy().into_owned(),
                processor: if on_dla { Processor::Dla } else { Processor::Gpu },
            })
        };
        network.layers()?.into_iter().map(place).collect()
    }
}

/// Adds to a failed build all the layers that need the GPU, since TensorRT stops at the first.
/// They are no reason to refuse beforehand: it may fold a constant or a reshape away.
pub(super) fn explain(mut error: Error, dla: Option<Dla>, placement: &[Placement]) -> Error {
    let left = placement.iter().filter(|placement| placement.processor == Processor::Gpu);
    let left: Vec<&str> = left.map(|placement| &*placement.layer).collect();
    if let Error::TensorRt { messages, .. } = &mut error
        && dla.is_some_and(|dla| !dla.gpu_fallback)
        && !left.is_empty()
    {
        messages.push(format!("the DLA cannot run the layers {left:?}; allow gpu_fallback"));
    }
    error
}

#[cfg(test)]
mod tests {
    use super::super::options::Options;
    use super::*;
    use crate::plan::{Metadata, Plan};

    fn placement() -> Vec<Placement> {
        [("conv", Processor::Dla), ("top", Processor::Gpu)]
            .map(|(layer, processor)| Placement { layer: layer.into(), processor })
            .into()
    }

    #[test]
    fn a_failure_without_fallback_names_the_layers_left_over() {
        let failed = |dla| {
            let error = Error::TensorRt { action: "build", messages: vec!["no".into()] };
            explain(error, Some(dla), &placement()).to_string()
        };
        assert!(failed(Dla::core(0)).ends_with("the layers [\"top\"]; allow gpu_fallback"));
        assert_eq!(failed(Dla::core(0).gpu_fallback(true)), "TensorRT cannot build: no");
    }

    #[test]
    fn each_choice_has_its_own_cache_key() {
        let choices = [Dla::core(0), Dla::core(1), Dla::core(0).gpu_fallback(true)].map(Some);
        let keys = choices.into_iter().chain([None]);
        let keys = keys.map(|dla| {
            serde_json::json!(Options { dla, ..Options::default() }.record()).to_string()
        });
        assert_eq!(keys.collect::<std::collections::BTreeSet<_>>().len(), 4);
    }

    #[test]
    fn a_saved_plan_keeps_its_core_and_placement() {
        let folder = tempfile::tempdir().unwrap();
        let saved = |dla: Option<Dla>| {
            let (bytes, path) = ([&b"ptrt"[..], &[0; 24]].concat(), folder.path().join("plan"));
            let options = Options { dla, ..Options::default() }.record();
            let version = "8.5.2".parse().unwrap();
            let mut metadata = Metadata::new(&bytes, version, None, options, Default::default());
            metadata.placement = dla.map(|_| placement()).unwrap_or_default();
            Plan::vouched_for(bytes, metadata, None).save(&path).unwrap();
            Plan::open(path).unwrap()
        };
        let plan = saved(Some(Dla::core(1)));
        assert_eq!(plan.dla_core(), Some(1));
        assert_eq!(plan.metadata().unwrap().placement(), placement());
        assert_eq!(plan.on_dla_core(0).unwrap().dla_core(), Some(0));

        let plan = saved(None);
        assert_eq!(plan.dla_core(), None);
        assert!(plan.on_dla_core(0).unwrap_err().to_string().contains("for the GPU alone"));
    }
}
