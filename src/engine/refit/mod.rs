//! Giving a plan other weights.

mod refitter;
mod stripped;
mod weights;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Instant;

use nvinfer_model::{DataType, Element, Tensor};
use nvinfer_sys::Owned;
use refitter::{Refitter, Role, Which};
pub(super) use stripped::check_whole;
pub(crate) use weights::Values;
pub use weights::WeightsInfo;

use super::{Engine, Loaded};
use crate::error::{RefitFault, Result};
use crate::gpu::{Device, hold_off_captures};
use crate::plan::{Plan, PrecisionKind};
use crate::trt::{TensorRt, accepted, attempt};

/// A plan that is loaded onto a GPU to be given other weights, and becomes an [`Engine`] or a new
/// [`Plan`].
///
/// It has an engine of its own, which nothing can run meanwhile. Other engines of the same plan keep
/// their weights, and may be running.
///
/// ```no_run
/// # use nvinfer::{Plan, TensorRt};
/// let mut refit = TensorRt::load()?.refit(&Plan::open("net.engine")?)?;
/// for weights in refit.weights() {
///     println!("{}: {:?} elements", weights.name(), weights.count());
/// }
/// refit.set("fc.bias", &[0.5f32; 1000])?;
/// let engine = refit.into_engine()?;
/// # Ok::<(), nvinfer::Error>(())
/// ```
#[must_use]
pub struct Refit {
    /// Before the engine, which must outlive it.
    refitter: Refitter,
    loaded: Loaded,
    trt: TensorRt,
    device: Device,
    /// What was loaded, without its bytes.
    plan: Plan,
    weights: Vec<WeightsInfo>,
    is_stripped: bool,
    /// The weights that the plan is stripped of, and that are yet to be set.
    unset: BTreeSet<String>,
    start: Instant,
}

impl TensorRt {
    /// Loads a plan onto the first GPU, to be given other weights. See [`Refit::new`].
    pub fn refit(&self, plan: &Plan) -> Result<Refit> {
        plan.check_refittable(*self)?;
        Refit::new(*self, Device::new(0)?, plan)
    }
}

impl Refit {
    /// Loads `plan`, which was built refittable or stripped, onto `device`.
    pub fn new(trt: TensorRt, device: Device, plan: &Plan) -> Result<Self> {
        plan.check_refittable(trt)?;
        let start = Instant::now();
        let loaded = Loaded::of(trt, device, plan)?;
        // SAFETY: the engine has no context, and is dropped or given away after the refitter.
        let refitter = unsafe { Refitter::new(trt, device, &loaded)? };
        let refitter = refitter.ok_or(RefitFault::NotRefittable)?;
        let names = refitter.names(Which::All)?.into_iter().collect::<BTreeSet<_>>();
        let mut weights: Vec<WeightsInfo> =
            names.into_iter().map(|name| refitter.describe(name)).collect::<Result<_>>()?;
        if let Some(outline) = plan.metadata().and_then(|metadata| metadata.outline.as_ref()) {
            for weights in weights.iter_mut().filter(|weights| weights.prototype.is_none()) {
                let length = outline.lengths.get(&weights.name);
                weights.prototype = length.map(|&length| (DataType::F32, length));
            }
        }
        let is_stripped = match plan.metadata() {
            Some(_) => plan.is_stripped(),
            None => stripped::lacks_weights(plan, &loaded, &refitter)?,
        };
        let unset = weights.iter().filter(|_| is_stripped).map(|it| it.name.clone()).collect();
        let plan = plan.without_bytes();
        Ok(Refit { refitter, loaded, trt, device, plan, weights, is_stripped, unset, start })
    }

    /// The weights that can be set, in the order of their names.
    ///
    /// They are those that TensorRT was given. The model's own keep their names and layout, unless
    /// a pass or the parser made others of them, as of a batch normalisation's. `Builder::refit`
    /// deals with those too.
    pub fn weights(&self) -> &[WeightsInfo] {
        &self.weights
    }

    /// Copies `values` as the weights `name`. Where the build converted the model to FP16 or BF16,
    /// they may still be `f32`. After an error, others can be set.
    pub fn set<T: Element>(&mut self, name: &str, values: &[T]) -> Result<()> {
        let bytes = bytemuck::cast_slice(values);
        self.set_values(name, Values { data_type: T::TYPE, count: values.len(), bytes })
    }

    /// The same for a tensor of any type. Only the number of its elements counts, not its shape.
    pub fn set_tensor(&mut self, name: &str, values: &Tensor) -> Result<()> {
        self.set_values(name, Values::of(values))
    }

    fn set_values(&mut self, name: &str, values: Values) -> Result<()> {
        if self.weights.iter().all(|weights| weights.name != name) {
            let known = self.weights.iter().map(|weights| weights.name.clone()).collect();
            return Err(RefitFault::Unknown { name: name.to_owned(), known }.into());
        }
        let is_converted = self
            .plan
            .options()
            .and_then(|it| it.precision)
            .is_some_and(|it| it != PrecisionKind::Fp32);
        let targets = self.weights.iter().filter(|weights| weights.stands_for(name, is_converted));
        let targets = targets.map(|weights| Ok((weights, weights.adapt(values, is_converted)?)));
        for (weights, converted) in targets.collect::<Result<Vec<_>>>()? {
            let values = converted.as_ref().map_or(values, Values::of);
            self.refitter.set(&weights.c_name, None, values)?;
            self.unset.remove(&weights.name);
        }
        Ok(())
    }

    /// The weights that must still be set: all of a stripped plan's, and those that TensorRT fused
    /// with some that were set.
    pub fn missing(&self) -> Result<Vec<String>> {
        let mut names = self.unset.clone();
        let named = self.refitter.names(Which::Missing)?;
        names.extend(named.iter().map(|name| name.to_string_lossy().into_owned()));
        if names.is_empty() {
            let spell = |(layer, role): Role| format!("{role} of {}", layer.to_string_lossy());
            names.extend(self.refitter.roles(Which::Missing)?.into_iter().map(spell));
        }
        Ok(names.into_iter().collect())
    }

    /// Refits the engine, and gives it.
    pub fn into_engine(self) -> Result<Engine> {
        let Refit { refitter, loaded, trt, device, plan, start, .. } = self.applied()?;
        drop(refitter);
        Engine::of_loaded(trt, device, &plan.refitted(None, true), loaded, start)
    }

    /// Refits the engine, and gives it as a plan with all its weights.
    ///
    /// That can be refitted again, unless the old one was stripped and TensorRT is older than 10.16.
    pub fn into_plan(self) -> Result<Plan> {
        let this = self.applied()?;
        let (trt, engine) = (this.trt.sys(), this.loaded.as_ptr());
        let stay_refittable = trt.value("SerializationFlag::kINCLUDE_REFIT").ok();
        let (_current, _no_captures) = (this.device.enter()?, hold_off_captures());
        // SAFETY: the engine is live, and outlives the new objects that it returns.
        let bytes = attempt("write the plan", || unsafe {
            let plan = if this.is_stripped {
                let owned = Owned::new(trt, trt.ICudaEngine_createSerializationConfig(engine)?)?;
                let (config, strip) =
                    (owned.as_ptr(), trt.value("SerializationFlag::kEXCLUDE_WEIGHTS")?);
                accepted(trt.ISerializationConfig_clearFlag(config, strip)?)?;
                if let Some(flag) = stay_refittable {
                    accepted(trt.ISerializationConfig_setFlag(config, flag)?)?;
                }
                trt.ICudaEngine_serializeWithConfig(engine, config)?
            } else {
                trt.ICudaEngine_serialize(engine)?
            };
            Ok(Owned::new(trt, plan)?.bytes()?.to_vec())
        })?;
        Ok(this.plan.refitted(Some(bytes), !this.is_stripped || stay_refittable.is_some()))
    }

    /// A failure may leave some weights old and some new, so the engine goes with it.
    fn applied(mut self) -> Result<Self> {
        let names = self.missing()?;
        if !names.is_empty() {
            return Err(RefitFault::Missing { names }.into());
        }
        self.refitter.apply()?;
        Ok(self)
    }
}

/// For `Builder::refit`, which knows weights by their layers.
#[cfg(feature = "model")]
impl Refit {
    pub(crate) fn layers(&self) -> Result<BTreeSet<Role>> {
        Ok(self.refitter.roles(Which::All)?.into_iter().collect())
    }

    pub(crate) fn set_layer(
        &mut self,
        layer: &std::ffi::CStr,
        role: &str,
        values: Values,
    ) -> Result<()> {
        self.refitter.set(layer, Some(role), values)
    }

    pub(crate) fn note_all_set(&mut self) {
        self.unset.clear();
    }
}

impl fmt::Debug for Refit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refit").field("weights", &self.weights).finish_non_exhaustive()
    }
}
