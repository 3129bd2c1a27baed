//! Giving a plan the weights of a model.
//!
//! The model goes through the same passes and the same parser as in the build, and the weights are
//! read from the layers that come of it. So whatever was renamed, folded or converted is so again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;

use nvinfer_model::{Model, outline};
use nvinfer_sys::portable::copy_string;
use sha2::{Digest, Sha256};

use super::compile::BuildNetwork;
use super::prepare::{self, Reader};
use super::{Builder, Kind};
use crate::engine::{Refit, Values};
use crate::error::{RefitFault, Result, invalid};
use crate::gpu::hold_off_captures;
use crate::network::{Prepared, onnx, weights_of};
use crate::plan::{Outline, Plan, RecordedOptions};
use crate::trt::data_type;

impl Builder {
    /// Loads `plan` and sets all its weights to those of `model`, which is far quicker than a build.
    ///
    /// The plan was built [`refittable`](Self::refittable) or [stripped](Self::strip_weights), with
    /// this builder's other options, and has its metadata. A model that differs from the plan's in
    /// more than the weights that TensorRT can replace is refused.
    ///
    /// ```no_run
    /// # use nvinfer::{Builder, Model};
    /// let builder = Builder::new().refittable(true);
    /// let plan = builder.build_plan(&Model::open("monday.onnx")?)?;
    /// let engine = builder.refit(&plan, &Model::open("tuesday.onnx")?)?.into_engine()?;
    /// # Ok::<(), nvinfer::Error>(())
    /// ```
    pub fn refit(&self, plan: &Plan, model: &Model) -> Result<Refit> {
        let trt = self.start()?;
        plan.check_refittable(trt)?;
        let mut settings = self.resolved(Kind::Model(model))?.refittable(true);
        let built = settings.outline_of(plan)?;
        // The layers must come out as they did in the build.
        settings.options.unlowered = !built.lowered;
        settings.options.fp32.unguarded |= !built.lowered;

        let device = self.gpu_to_build_on(trt)?;
        let prepared = prepare::prepare(model, &settings, Reader::Loaded(trt))?;
        let _current = device.map(|device| device.enter()).transpose()?;
        let _no_captures = hold_off_captures();
        let network = BuildNetwork::for_model(trt, &settings.options.precision, &prepared.model)?;
        let _parser = onnx::parse(&network, &prepared.model)?;
        // SAFETY: the parser, which owns the weights, is dropped after them.
        let layers = unsafe { Layers::of(&network)? };
        let now = layers.outline(&prepared)?;
        compare(built, &now, settings.options.rewrites.as_ref().is_some_and(|it| !it.is_empty()))?;

        let mut refit = Refit::new(trt, self.gpu()?, plan)?;
        let mut unset = refit.layers()?;
        for weights in &layers.weights {
            let key = weights.key();
            if unset.remove(&(weights.layer.clone(), weights.role)) {
                refit.set_layer(&weights.layer, weights.role, weights.values)?;
            } else if built.weights.get(&key) != now.weights.get(&key) {
                return mismatch(format!(
                    "its values for {key:?} are new, and TensorRT {} built them into the engine",
                    trt.version()
                ));
            }
        }
        if unset.is_empty() {
            refit.note_all_set();
        }
        Ok(refit)
    }

    /// The outline of `plan`, if that was built with these options.
    fn outline_of<'a>(&self, plan: &'a Plan) -> Result<&'a Outline> {
        let Some((metadata, Some(outline))) = plan.metadata().map(|it| (it, &it.outline)) else {
            return mismatch(
                "the plan has no metadata of a model that it was built from; set its weights by name",
            );
        };
        let strip_weights = metadata.options.strip_weights;
        let ours = BTreeMap::from(RecordedOptions { strip_weights, ..self.options.record() });
        let built = metadata.options();
        let mut names = built.keys().chain(ours.keys());
        if let Some(name) = names.find(|name| built.get(*name) != ours.get(*name)) {
            let [built, ours] = [built, &ours].map(|all| all.get(name).map_or("unset", |it| it));
            return invalid("refit", format!("{name} was {built} in the build, and is {ours} now"));
        }
        Ok(outline)
    }
}

fn mismatch<T>(reason: impl Into<String>) -> Result<T> {
    Err(RefitFault::Model { reason: reason.into() }.into())
}

fn compare(built: &Outline, now: &Outline, is_rewritten: bool) -> Result<()> {
    let stranger = |ours: &BTreeMap<String, String>, theirs: &BTreeMap<String, String>| {
        ours.keys().find(|name| !theirs.contains_key(*name)).cloned()
    };
    let changed = now.nodes.iter().find(|(name, digest)| built.nodes.get(*name) != Some(digest));
    let reason = if let Some(name) = stranger(&now.nodes, &built.nodes) {
        format!("the plan was built without its node {name:?}")
    } else if let Some(name) = stranger(&built.nodes, &now.nodes) {
        format!("it lacks the plan's node {name:?}")
    } else if let Some((name, _)) = changed {
        match name.as_str() {
            outline::ENDS => "its inputs, outputs or opset are not the plan's".to_owned(),
            _ => format!(
                "its node {name:?} differs from the plan's in a shape, a parameter or its precision"
            ),
        }
    } else if !now.weights.keys().eq(built.weights.keys()) {
        "TensorRT's parser makes other layers of it than in the build".to_owned()
    } else {
        return Ok(());
    };
    let advice =
        if is_rewritten { "; rewrites depend on the weights, so build without" } else { "" };
    mismatch(reason + advice)
}

/// What a refit will need to know of the `network` that the parser made of `prepared`.
///
/// # Safety
/// The parser is live.
pub(super) unsafe fn outline(network: &BuildNetwork, prepared: &Prepared) -> Result<Outline> {
    // SAFETY: the caller vouches for the parser, and the layers do not outlive this call.
    unsafe { Layers::of(network)? }.outline(prepared)
}

struct Layers<'a> {
    weights: Vec<LayerWeights<'a>>,
    has_plugins: bool,
}

struct LayerWeights<'a> {
    layer: CString,
    /// An enumerator of `WeightsRole`.
    role: &'static str,
    values: Values<'a>,
}

impl LayerWeights<'_> {
    fn key(&self) -> String {
        format!("{} {}", self.layer.to_string_lossy(), self.role[1..].to_lowercase())
    }
}

impl<'a> Layers<'a> {
    /// # Safety
    /// What owns the network's weights outlives the result.
    unsafe fn of(network: &'a BuildNetwork) -> Result<Self> {
        let (trt, library) = (network.trt, network.trt.sys());
        let mut this = Layers { weights: Vec::new(), has_plugins: false };
        // SAFETY: the network is live, and owns its layers. A layer's weights are `count` elements
        // of their type, which the caller keeps.
        unsafe {
            for (layer, kind) in network.layers()? {
                this.has_plugins |= kind.starts_with("kPLUGIN");
                for (role, raw) in weights_of(trt, layer, kind)? {
                    let Ok(count @ 1..) = usize::try_from(raw.count) else { continue };
                    let (data_type, layer) =
                        (data_type(trt, raw.type_), copy_string(library.ILayer_getName(layer)?)?);
                    let Some(size) =
                        data_type.bytes_for(&[count]).filter(|_| !raw.values.is_null())
                    else {
                        return invalid(
                            "refittable",
                            format!("cannot read the weights of {layer:?}"),
                        );
                    };
                    let bytes = std::slice::from_raw_parts(raw.values, size);
                    let values = Values { data_type, count, bytes };
                    this.weights.push(LayerWeights { layer, role, values });
                }
            }
        }
        Ok(this)
    }

    fn outline(&self, prepared: &Prepared) -> Result<Outline> {
        let mut nodes = BTreeMap::<String, Sha256>::new();
        outline::describe(&prepared.model, self.has_plugins, |name, bytes| {
            nodes.entry(name.to_owned()).or_default().update(bytes);
        })?;
        // Where TensorRT has precision flags, the model does not show what stays in FP32.
        let kept: BTreeSet<&str> = prepared.kept.iter().map(|node| &*node.name).collect();
        let nodes = nodes.into_iter().map(|(name, hash)| {
            let digest = hash.chain_update([u8::from(kept.contains(&*name))]).finalize();
            (name, format!("{digest:.16x}"))
        });
        let weights = (self.weights.iter()).map(|weights| {
            (weights.key(), format!("{:.16x}", Sha256::digest(weights.values.bytes)))
        });
        let lengths = outline::lengths(&prepared.model).collect();
        Ok(Outline { nodes: nodes.collect(), weights: weights.collect(), lengths, lowered: true })
    }
}
