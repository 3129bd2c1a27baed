//! A definition, and how the builder's options apply to it.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use nvinfer_sys::portable::Typing;
use sha2::Sha256;

use super::call::{Handle, Trace};
use super::{Kept, Network};
use crate::build::options::{Options, invalid};
use crate::build::{Builder, Kind, Source, compile as raw};
use crate::cuda::{hold_off_captures, keeping_context};
use crate::{Calibrator, DataType, Device, Plan, Precision, Result, TensorRt};

type Closure<'w> = dyn for<'n> Fn(&Network<'n, 'w>) -> Result<()> + Send + Sync + 'w;

/// A network as the closure that defines it, for a [`Builder`] to build.
///
/// There is no model for the builder to change, so it refuses the options that need one:
///
/// | option | with a definition |
/// |---|---|
/// | `max_batch_size`, `shapes` | the axis must be -1 in the input |
/// | `Precision::Fp16`, `Bf16` | a parsed model follows the rules for models; your own layers need [`precision_flags`], and elsewhere keep their types |
/// | `Precision::Int8` | needs [`precision_flags`], and [`Calibrator::TensorRt`] or the network's own Q/DQ layers |
/// | `keep_fp32` | with one of those, by the name that [`Network::named`] gave |
/// | `keep_fp32_if`, `fp16_samples` | refused |
/// | `tf32(false)` | needs [`tf32_flag`] |
/// | `rewrites` | none are made |
///
/// [`precision_flags`]: crate::Capabilities::precision_flags
/// [`tf32_flag`]: crate::Capabilities::tf32_flag
pub struct Definition<'w>(Box<Closure<'w>>);

impl<'w> Definition<'w> {
    /// Each build calls `define` on an empty network. With a [cache](Builder::cache_dir) it is
    /// called once more, to make the key, and must define the same network both times.
    pub fn new(define: impl for<'n> Fn(&Network<'n, 'w>) -> Result<()> + Send + Sync + 'w) -> Self {
        Definition(Box::new(define))
    }
}

impl fmt::Debug for Definition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Definition").finish_non_exhaustive()
    }
}

impl<'a> From<&'a Definition<'_>> for Source<'a> {
    fn from(definition: &'a Definition<'_>) -> Self {
        Source(Kind::Definition(definition))
    }
}

/// A definition without the lifetime of its weights, which outlive any borrow of it.
pub(in crate::build) trait Define: fmt::Debug + Sync {
    /// Fills `raw`, and adds to `key` all that went into it.
    fn define<'n>(
        &self,
        raw: &'n raw::Network,
        settings: &Builder,
        key: Option<&mut Sha256>,
    ) -> Result<Kept<'n>>;
}

impl Define for Definition<'_> {
    fn define<'n>(
        &self,
        raw: &'n raw::Network,
        settings: &Builder,
        key: Option<&mut Sha256>,
    ) -> Result<Kept<'n>> {
        let network = Network {
            raw,
            // SAFETY: the network owns itself, and is borrowed for `'n`.
            handle: unsafe { Handle::new(raw.trt, raw.as_ptr())? },
            settings: settings.clone(),
            kept: RefCell::default(),
            loops: RefCell::default(),
            trace: key.as_deref().map(|key| RefCell::new(Trace::new(key.clone()))),
            weights: PhantomData,
        };
        keeping_context(|| self.0(&network))?;
        network.check_complete()?;
        network.bound_loops()?;
        network.protect_biases()?;
        network.check_suits(&settings.options)?;
        if let (Some(key), Some(trace)) = (key, network.trace) {
            *key = trace.into_inner().key;
        }
        Ok(network.kept.into_inner())
    }
}

pub(in crate::build) fn identify(
    definition: &dyn Define,
    trt: TensorRt,
    device: Option<Device>,
    options: &Options,
    key: &mut Sha256,
) -> Result<()> {
    let _current = device.map(|device| device.enter()).transpose()?;
    let _no_captures = hold_off_captures();
    let mut settings = Builder { options: options.clone(), ..Builder::new() };
    settings.options.fp32.no_search = true;
    definition.define(&empty(trt, options)?, &settings, Some(key)).map(drop)
}

pub(in crate::build) fn compile(
    definition: &dyn Define,
    settings: &Builder,
    trt: TensorRt,
    device: Option<Device>,
    fp16: bool,
) -> Result<Plan> {
    let network = empty(trt, &settings.options)?;
    let _kept = definition.define(&network, settings, None)?;
    let has_fp16 = network.parsed.get().is_some_and(|it| it.model.uses(DataType::F16));
    raw::finish(settings, &network, device, fp16 || has_fp16, None)
}

/// Refuses the options that suit no definition on this version, and makes the network.
fn empty(trt: TensorRt, options: &Options) -> Result<raw::Network> {
    if options.rewrites.as_ref().is_some_and(|chosen| !chosen.is_empty()) {
        return invalid("rewrites", "a definition gives no model to rewrite");
    }
    if !options.tf32 {
        trt.require("way to turn TF32 off in a definition", |can| can.tf32_flag)?;
    }
    if matches!(options.precision, Precision::Fp32) {
        let can = trt.capabilities();
        return raw::Network::new(
            trt,
            if can.strong_typing { Typing::Strong } else { Typing::Weak },
        );
    }
    // Only a model that the definition parses can then be given the precision.
    if !trt.capabilities().precision_flags && options.calibration().is_none() {
        return raw::Network::new(trt, Typing::Strong);
    }
    require_flags(trt)?;
    if options.calibration().is_some_and(|calibration| {
        let by_tensorrt = calibration
            .calibrator
            .map_or(options.dla.is_some(), |chosen| chosen == Calibrator::TensorRt);
        !by_tensorrt && !calibration.is_in_model()
    }) {
        let reason = "a definition needs `Calibrator::TensorRt`, or Q/DQ layers of its own";
        return invalid("calibration", reason);
    }
    raw::Network::new(trt, Typing::Weak)
}

fn require_flags(trt: TensorRt) -> Result<()> {
    let feature = "choice of precision for a definition (give its tensors the types that you want)";
    trt.require(feature, |can| can.precision_flags)
}

impl Network<'_, '_> {
    fn check_complete(&self) -> Result<()> {
        if self.kept.borrow().parsed.as_ref().is_some_and(|parsed| !parsed.is_whole()) {
            return invalid("parse", "it failed, and left a part of the model in the network");
        }
        if self.outputs()?.is_empty() {
            return invalid("output", "the network has none");
        }
        for layer in self.layers()? {
            if layer.kind()? == "kRECURRENCE" && layer.inputs()?.iter().flatten().count() < 2 {
                return invalid("recurrence", format!("{:?} has no next value", layer.name()?));
            }
        }
        Ok(())
    }

    fn check_suits(&self, options: &Options) -> Result<()> {
        if !matches!(options.precision, Precision::Fp32) && self.kept.borrow().parsed.is_none() {
            require_flags(self.raw.trt)?;
        }
        let mut names = Vec::new();
        for input in self.inputs()? {
            let (name, shape) = (input.name()?, input.shape()?);
            if let (Some(most), Some(&batch)) = (options.max_batch_size, shape.first())
                && batch >= 0
                && !options.shapes.shape_tensors().contains(&*name)
                && (most, batch) != (1, 1)
            {
                let reason =
                    format!("{name:?} is {shape:?}, and its first axis would have to be -1");
                return invalid("max_batch_size", reason);
            }
            names.push(name);
        }
        options.shapes.check_names("network", &names)?;
        let Some(calibration) = options.calibration() else { return Ok(()) };
        let kinds = self.layers()?.iter().map(|layer| layer.kind()).collect::<Result<Vec<_>>>()?;
        match (calibration.is_in_model(), kinds.contains(&"kDEQUANTIZE")) {
            (true, false) => invalid("calibration", "the network has no Q/DQ layers"),
            (false, true) => {
                invalid("calibration", "the network has Q/DQ layers, and takes no other scales")
            }
            _ => Ok(()),
        }
    }
}
