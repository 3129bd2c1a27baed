//! Activation memory that contexts share.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytesize::ByteSize;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::gpu::{DeviceMemory, Stream};

/// One block of device memory for the activations of several contexts, of any engines on one GPU.
///
/// Networks that run one after another then need the largest of their
/// [activation memories](Engine::activation_memory), not the sum. Runs that share it take turns, from
/// whichever threads. Clones share it, and so does each context, so they can be dropped in any order.
///
/// ```no_run
/// # fn share(detector: &nvinfer::Engine, classifier: &nvinfer::Engine) -> nvinfer::Result<()> {
/// let scratch = nvinfer::Scratch::new([detector, classifier])?;
/// let mut detect = detector.context_with(&scratch)?;
/// let mut classify = classifier.context_with(&scratch)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Scratch(Arc<Block>);

struct Block {
    memory: Arc<DeviceMemory>,
    /// The stream of the last run that used it.
    last_user: Mutex<Option<Stream>>,
}

fn unsuitable<T>(reason: String) -> Result<T> {
    Err(Error::InvalidOption { option: "scratch", reason })
}

impl Scratch {
    /// Memory that is enough for each of `engines`.
    pub fn new<'a>(engines: impl IntoIterator<Item = &'a Engine>) -> Result<Self> {
        let (mut device, mut size) = (None, ByteSize(0));
        for engine in engines {
            let (first, this) = (*device.get_or_insert(engine.device()), engine.device());
            if this != first {
                return unsuitable(format!("one engine is on {first:?}, and another on {this:?}"));
            }
            size = size.max(engine.activation_memory()?);
        }
        let Some(device) = device else { return unsuitable("there is no engine".into()) };
        let memory = DeviceMemory::new(device, size.as_u64() as usize)?;
        Ok(Scratch(Arc::new(Block { memory: Arc::new(memory), last_user: Mutex::new(None) })))
    }

    /// Its size.
    pub fn size(&self) -> ByteSize {
        ByteSize(self.0.memory.len() as u64)
    }

    pub(super) fn check_suits(&self, engine: &Engine) -> Result<()> {
        let (device, size, needed) =
            (self.0.memory.device(), self.size(), engine.activation_memory()?);
        if device != engine.device() {
            unsuitable(format!("it is on {device:?}, and the engine on {:?}", engine.device()))
        } else if size < needed {
            unsuitable(format!("it has {size}, and the engine needs {needed}"))
        } else {
            Ok(())
        }
    }

    pub(super) fn memory(&self) -> Arc<DeviceMemory> {
        self.0.memory.clone()
    }

    /// Lets go of the stream `earlier`, all of whose work `later` now waits for.
    pub(super) fn follow(&self, earlier: &Stream, later: &Stream) {
        let mut turn = self.take_turn();
        if turn.as_ref().is_some_and(|last| last.get() == earlier.get()) {
            *turn = Some(later.clone());
        }
    }

    /// Keeps others from launching until the result is dropped. That is the stream which the new run
    /// has to follow, and is to be replaced with its own.
    pub(super) fn take_turn(&self) -> MutexGuard<'_, Option<Stream>> {
        self.0.last_user.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, size) = (self.0.memory.device(), self.size());
        f.debug_struct("Scratch").field("device", &device).field("size", &size).finish()
    }
}
