//! The object through which TensorRT's own calibrator gets its batches or its cache.

use std::any::Any;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use nvinfer_model::{CalibrationCache, Tensor};
use nvinfer_sys::portable::copy_string;
use nvinfer_sys::{
    Callback, IInt8Calibrator, IInt8EntropyCalibrator2, IInt8MinMaxCalibrator, Library, This,
};

use crate::build::calibration::{Feed, unusable};
use crate::error::{Error, Result};
use crate::gpu::{Device, DeviceBuffer, keeping_context};

pub(super) enum Supply {
    Data(Box<Mutex<Batches>>),
    Cache(Vec<u8>),
}

pub(super) struct Batches {
    feed: Box<Feed>,
    /// It was read ahead, so that bad data is refused before the build.
    first: Option<Vec<Tensor>>,
    /// One for each of the feed's ports, whose shapes are fixed.
    buffers: Vec<DeviceBuffer<u8>>,
}

impl Supply {
    pub fn data(mut feed: Box<Feed>, device: Device) -> Result<Self> {
        let first = feed.next()?;
        let buffer = |tensor: &Tensor| DeviceBuffer::zeros(device, tensor.as_bytes().len());
        let buffers = first.iter().flatten().map(buffer).collect::<Result<_>>()?;
        Ok(Supply::Data(Box::new(Mutex::new(Batches { feed, first, buffers }))))
    }

    /// TensorRT ignores a cache whose header names another calibrator, so this gets our own, which
    /// names the entropy calibrator.
    pub fn cache(cache: &CalibrationCache) -> Self {
        Supply::Cache(CalibrationCache::from_iter(cache.scales()).to_string().into_bytes())
    }
}

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

struct State {
    supply: Supply,
    rows: i32,
    algorithm: i32,
    /// A second build, for which the data is used up, reads this.
    written: Arc<OnceLock<Vec<u8>>>,
    /// TensorRT takes a failure for the end of the data, so it is kept for after the build.
    failure: Mutex<Option<Failure>>,
}

enum Object {
    Entropy(Callback<IInt8EntropyCalibrator2, State>),
    MinMax(Callback<IInt8MinMaxCalibrator, State>),
}

pub(in crate::build) struct Calibrating(Object);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Calibrating {
    pub(super) fn new(
        trt: &Library,
        supply: Supply,
        rows: usize,
        min_max: bool,
        written: Option<Arc<OnceLock<Vec<u8>>>>,
    ) -> Result<Self> {
        let name = if min_max { "kMINMAX_CALIBRATION" } else { "kENTROPY_CALIBRATION_2" };
        let algorithm = trt.value(&format!("CalibrationAlgoType::{name}"))?;
        let written = written.unwrap_or_default();
        let state =
            State { supply, rows: rows as i32, algorithm, written, failure: Mutex::default() };
        macro_rules! object {
            ($class:ty) => {
                Callback::<$class, _>::new(trt, state)?
                    .getAlgorithm(get_algorithm)
                    .getBatch(get_batch)
                    .getBatchSize(get_batch_size)
                    .readCalibrationCache(read_cache)
                    .writeCalibrationCache(write_cache)
            };
        }
        Ok(Calibrating(if min_max {
            Object::MinMax(object!(IInt8MinMaxCalibrator))
        } else {
            Object::Entropy(object!(IInt8EntropyCalibrator2))
        }))
    }

    pub(super) fn as_ptr(&self) -> *mut IInt8Calibrator {
        match &self.0 {
            Object::Entropy(callback) => callback.as_ptr().cast(),
            Object::MinMax(callback) => callback.as_ptr().cast(),
        }
    }

    /// Passes on what went wrong with the data during the build.
    pub fn check(&self) -> Result<()> {
        let state = match &self.0 {
            Object::Entropy(callback) => callback.state(),
            Object::MinMax(callback) => callback.state(),
        };
        let failure = lock(&state.failure).take();
        match failure {
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Panic(panic)) => resume_unwind(panic),
            None => Ok(()),
        }
    }
}

impl State {
    /// Uploads the next batch, and gives the address of each of `names`.
    fn next(&self, names: &[String]) -> Result<Option<Vec<u64>>> {
        let Supply::Data(batches) = &self.supply else {
            return unusable("TensorRT did not accept the cache, and asked for data");
        };
        let Batches { feed, first, buffers } = &mut *lock(batches);
        let Some(tensors) = first.take().map_or_else(|| feed.next(), |first| Ok(Some(first)))?
        else {
            return Ok(None);
        };
        for (buffer, tensor) in buffers.iter_mut().zip(&tensors) {
            buffer.copy_from_slice(tensor.as_bytes())?;
        }
        let address = |name: &String| match feed.ports().iter().position(|port| port.name == *name)
        {
            Some(index) => Ok(buffers[index].address()),
            None => unusable(format!("TensorRT asked for {name:?}, which is not an input")),
        };
        names.iter().map(address).collect::<Result<_>>().map(Some)
    }
}

unsafe extern "C" fn get_batch(
    this: This<State>,
    bindings: *mut *mut u8,
    names: *mut *const c_char,
    count: i32,
) -> bool {
    // SAFETY: the calibrator outlives the build.
    let state = unsafe { this.state() };
    let fill = || -> Result<bool> {
        // SAFETY: TensorRT passes `count` C strings.
        let name = |index| Ok(unsafe { copy_string(*names.add(index))? }.to_string_lossy().into());
        let names = (0..count.try_into().unwrap_or(0)).map(name).collect::<Result<Vec<_>>>()?;
        let Some(addresses) = state.next(&names)? else { return Ok(false) };
        for (index, address) in addresses.into_iter().enumerate() {
            // SAFETY: TensorRT passes room for an address for each name.
            unsafe { *bindings.add(index) = address as *mut u8 };
        }
        Ok(true)
    };
    let failure = match catch_unwind(AssertUnwindSafe(|| keeping_context(fill))) {
        Ok(Ok(filled)) => return filled,
        Ok(Err(error)) => Failure::Error(error),
        Err(panic) => Failure::Panic(panic),
    };
    lock(&state.failure).get_or_insert(failure);
    false
}

unsafe extern "C" fn get_batch_size(this: This<State>) -> i32 {
    // SAFETY: the calibrator outlives the build.
    unsafe { this.state() }.rows
}

unsafe extern "C" fn get_algorithm(this: This<State>) -> i32 {
    // SAFETY: the calibrator outlives the build.
    unsafe { this.state() }.algorithm
}

unsafe extern "C" fn read_cache(this: This<State>, length: *mut usize) -> *const u8 {
    // SAFETY: the calibrator, and so the cache, outlives the build.
    let state = unsafe { this.state() };
    let cache = match &state.supply {
        Supply::Cache(cache) => Some(cache),
        Supply::Data(_) => state.written.get(),
    };
    // SAFETY: TensorRT passes a place for the length.
    unsafe { *length = cache.map_or(0, Vec::len) };
    cache.map_or(std::ptr::null(), Vec::as_ptr)
}

unsafe extern "C" fn write_cache(this: This<State>, bytes: *const u8, length: usize) {
    if !bytes.is_null() {
        // SAFETY: the calibrator outlives the build, which passes `length` bytes.
        unsafe {
            this.state().written.get_or_init(|| std::slice::from_raw_parts(bytes, length).to_vec())
        };
    }
}
