//! A network as the closure that defines it.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use nvinfer_model::Model;
use sha2::Sha256;

use super::call::{Handle, Trace};
use super::{Kept, Network, Prepared, RawNetwork};
use crate::error::{Result, invalid};
use crate::gpu::keeping_context;

type Closure<'w> = dyn for<'n> Fn(&Network<'n, 'w>) -> Result<()> + Send + Sync + 'w;

/// A network as the closure that defines it, for a [`Builder`](crate::Builder) to build.
///
/// There is no model for the builder to change, so it refuses the options that need one:
///
/// | option | with a definition |
/// |---|---|
/// | `max_batch_size`, `shapes` | the axis must be -1 in the input |
/// | `Precision::Fp16`, `Bf16` | a parsed model follows the rules for models; your own layers need [`precision_flags`], and elsewhere keep their types |
/// | `Precision::Int8` | needs [`precision_flags`], and [`Calibrator::TensorRt`](crate::Calibrator::TensorRt) or the network's own Q/DQ layers |
/// | `keep_fp32` | with one of those, by the name that [`Network::named`] gave |
/// | `keep_fp32_if`, `fp16_samples` | refused |
/// | `tf32(false)` | needs [`tf32_flag`] |
/// | `rewrites` | none are made |
///
/// See the manual's page on [layers](../manual/layers/index.html).
///
/// [`precision_flags`]: crate::Capabilities::precision_flags
/// [`tf32_flag`]: crate::Capabilities::tf32_flag
pub struct Definition<'w>(Box<Closure<'w>>);

impl<'w> Definition<'w> {
    /// Each build calls `define` on an empty network. With a [cache](crate::Builder::cache_dir) it is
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

/// What the builder's options do to a definition.
pub(crate) struct Hooks<'a> {
    pub prepare: Prepare,
    /// Refuses a finished network that does not suit them.
    pub check: &'a dyn Fn(&Network) -> Result<()>,
}

/// Gives a parsed model its precision.
pub(super) type Prepare = Box<dyn Fn(&Model) -> Result<Prepared>>;

/// A definition without the lifetime of its weights, which outlive any borrow of it.
pub(crate) trait Define: fmt::Debug + Sync {
    /// Fills `raw`, and adds to `key` all that went into it.
    fn define<'n>(
        &self,
        raw: &'n RawNetwork,
        hooks: Hooks,
        key: Option<&mut Sha256>,
    ) -> Result<Kept<'n>>;
}

impl Define for Definition<'_> {
    fn define<'n>(
        &self,
        raw: &'n RawNetwork,
        hooks: Hooks,
        key: Option<&mut Sha256>,
    ) -> Result<Kept<'n>> {
        let network = Network {
            raw,
            // SAFETY: the network owns itself, and is borrowed for `'n`.
            handle: unsafe { Handle::new(raw.trt, raw.as_ptr())? },
            prepare: hooks.prepare,
            kept: RefCell::default(),
            loops: RefCell::default(),
            trace: key.as_deref().map(|key| RefCell::new(Trace::new(key.clone()))),
            weights: PhantomData,
        };
        keeping_context(|| self.0(&network))?;
        network.check_complete()?;
        network.bound_loops()?;
        network.protect_biases()?;
        (hooks.check)(&network)?;
        if let (Some(key), Some(trace)) = (key, network.trace) {
            *key = trace.into_inner().key;
        }
        Ok(network.kept.into_inner())
    }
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
}
