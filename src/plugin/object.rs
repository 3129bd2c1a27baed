//! The `IPluginV2DynamicExt` of a Rust plugin. TensorRT clones it freely and destroys each clone; all
//! of them share one value of the user's.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use nvinfer_sys::plugin::{report_failure, slice, tensor_desc};
use nvinfer_sys::{
    CUstream_st, Callback, Dims32, DimsExprs, IExprBuilder, IPluginV2, IPluginV2DynamicExt,
    PluginTensorDesc, This, hold_panic,
};

use super::creator::{Namespace, State};
use super::extent::Expressions;
use super::{Failure, Fields, Id, Layout, Plugin, Run, stored};
use crate::trt::{data_type, type_code};

/// Runs the user's code. An error is reported, a panic is held, and both give `None`.
pub(super) fn guard<P: Plugin, T>(
    action: &str,
    body: impl FnOnce() -> Result<T, Failure>,
) -> Option<T> {
    let report = |error| report_failure(Id::of::<P>().error(format!("cannot {action}: {error}")));
    hold_panic(|| body().map_err(report).ok()).flatten()
}

struct Shared<P: Plugin> {
    creator: &'static State,
    /// Before the plugin that made them.
    kernels: OnceLock<P::Kernels>,
    loading: Mutex<()>,
    plugin: P,
    /// The numbers of inputs and outputs. They are read once, since they bound TensorRT's arrays.
    counts: [usize; 2],
    stored: Vec<u8>,
    /// Set when TensorRT had to be given a made-up answer. Such a plugin must never run.
    is_broken: AtomicBool,
}

impl<P: Plugin> Shared<P> {
    /// For a question to which TensorRT takes no refusal.
    fn answer<T>(&self, action: &str, body: impl FnOnce() -> Result<T, Failure>) -> Option<T> {
        let answer = guard::<P, T>(action, body);
        self.is_broken.fetch_or(answer.is_none(), Ordering::Relaxed);
        answer
    }

    /// `index` as that of an output, if the layer has the right number of inputs.
    fn check(&self, inputs: i32, index: i32) -> Result<usize, Failure> {
        let [expected, outputs] = self.counts;
        if usize::try_from(inputs) != Ok(expected) {
            return Err(format!("its layer has {inputs} inputs, and it takes {expected}").into());
        }
        let found = usize::try_from(index).ok().filter(|&index| index < outputs);
        Ok(found.ok_or_else(|| format!("it has no output {index}"))?)
    }

    fn kernels(&self) -> Result<&P::Kernels, Failure> {
        if self.is_broken.load(Ordering::Relaxed) {
            return Err("it failed earlier".into());
        }
        if let Some(kernels) = self.kernels.get() {
            return Ok(kernels);
        }
        let _alone = self.loading.lock().unwrap_or_else(PoisonError::into_inner);
        match self.kernels.get() {
            Some(kernels) => Ok(kernels),
            None => self.plugin.load().map(|kernels| self.kernels.get_or_init(|| kernels)),
        }
    }
}

struct Object<P: Plugin> {
    shared: Arc<Shared<P>>,
    namespace: Namespace,
    /// The box that holds this, for `destroy` to free.
    owner: AtomicPtr<Callback<IPluginV2DynamicExt, Object<P>>>,
}

/// A new plugin. One from a plan must have the `counts` that it was built with.
pub(super) fn new<P: Plugin>(
    creator: &'static State,
    fields: &Fields,
    counts: Option<[usize; 2]>,
) -> Result<*mut IPluginV2, Failure> {
    let plugin = P::new(fields)?;
    let own @ [inputs, outputs] = [plugin.input_count(), plugin.output_count()];
    if own.iter().any(|&count| count == 0 || i32::try_from(count).is_err()) {
        return Err(format!("no layer can have {inputs} inputs and {outputs} outputs").into());
    }
    if let Some([had_inputs, had_outputs]) = counts.filter(|&counts| counts != own) {
        return Err(format!(
            "it was built with {had_inputs} inputs and {had_outputs} outputs, and now has \
             {inputs} and {outputs}: build the plan again"
        )
        .into());
    }
    let shared = Arc::new(Shared {
        creator,
        kernels: OnceLock::new(),
        loading: Mutex::default(),
        plugin,
        counts: own,
        stored: stored::write(own, fields),
        is_broken: AtomicBool::new(false),
    });
    Ok(release(shared, creator.namespace.clone())?.cast())
}

/// An object that its receiver owns.
fn release<P: Plugin>(
    shared: Arc<Shared<P>>,
    namespace: Namespace,
) -> Result<*mut IPluginV2DynamicExt, Failure> {
    let trt = shared.creator.trt.sys();
    let state = Object { shared, namespace, owner: AtomicPtr::default() };
    let callback = Callback::<IPluginV2DynamicExt, _>::new(trt, state)?
        .attachToContext(attach)
        .clone(clone)
        .configurePlugin(configure)
        .destroy(destroy)
        .detachFromContext(nothing)
        .enqueue(enqueue)
        .getNbOutputs(output_count)
        .getOutputDataType(output_type)
        .getOutputDimensions(output_shape)
        .getPluginNamespace(get_namespace)
        .getPluginType(name)
        .getPluginVersion(version)
        .getSerializationSize(stored_size)
        .getTensorRTVersion(written_for)
        .getWorkspaceSize(workspace)
        .initialize(initialize)
        .on_delete(destroy)
        .serialize(serialize)
        .setPluginNamespace(set_namespace)
        .supportsFormatCombination(supports)
        .terminate(nothing);
    let owner = Box::into_raw(Box::new(implicit::answer(callback)));
    // SAFETY: the box is live until `destroy`.
    let callback = unsafe { &*owner };
    callback.state().owner.store(owner, Ordering::Release);
    Ok(callback.as_ptr())
}

fn object<P: Plugin>(this: &This<Object<P>>) -> &Object<P> {
    // SAFETY: only the object's virtual table makes a `This`, TensorRT calls no object that it has
    // destroyed, and a plugin is `Sync`.
    unsafe { this.state() }
}

fn shared<P: Plugin>(this: &This<Object<P>>) -> &Shared<P> {
    &object(this).shared
}

extern "C" fn clone<P: Plugin>(this: This<Object<P>>) -> *mut IPluginV2DynamicExt {
    let Object { shared, namespace, .. } = object(&this);
    guard::<P, _>("be cloned", || release(shared.clone(), namespace.clone())).unwrap_or(null_mut())
}

unsafe extern "C" fn destroy<P: Plugin>(this: This<Object<P>>) {
    let owner = object(&this).owner.load(Ordering::Acquire);
    // SAFETY: `release` leaked the box, and TensorRT destroys an object once, as its last call.
    let free = || drop(unsafe { Box::from_raw(owner) });
    // This is reached from drops, where no caller waits for a panic.
    if let Err(panic) = catch_unwind(AssertUnwindSafe(free)) {
        // Dropping it could panic again.
        if let Err(again) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
            std::mem::forget(again);
        }
        hold_panic(|| log::error!("the Rust plugin {} panicked as it was dropped", P::NAME));
    }
}

extern "C" fn name<P: Plugin>(this: This<Object<P>>) -> *const c_char {
    shared(&this).creator.name.as_ptr()
}

extern "C" fn version<P: Plugin>(this: This<Object<P>>) -> *const c_char {
    shared(&this).creator.version.as_ptr()
}

extern "C" fn get_namespace<P: Plugin>(this: This<Object<P>>) -> *const c_char {
    object(&this).namespace.get()
}

unsafe extern "C" fn set_namespace<P: Plugin>(this: This<Object<P>>, name: *const c_char) {
    // SAFETY: TensorRT passes a C string.
    unsafe { object(&this).namespace.set(name) }
}

extern "C" fn written_for<P: Plugin>(this: This<Object<P>>) -> i32 {
    let trt = shared(&this).creator.trt.sys();
    // The upper byte is how TensorRT tells the class.
    const DYNAMIC_EXT: i32 = 3;
    DYNAMIC_EXT << 24 | trt.version_number() & 0xFF_FFFF
}

extern "C" fn output_count<P: Plugin>(this: This<Object<P>>) -> i32 {
    shared(&this).counts[1] as i32
}

extern "C" fn stored_size<P: Plugin>(this: This<Object<P>>) -> usize {
    shared(&this).stored.len()
}

unsafe extern "C" fn serialize<P: Plugin>(this: This<Object<P>>, buffer: *mut u8) {
    let stored = &shared(&this).stored;
    // SAFETY: TensorRT passes as many bytes as `stored_size` asked for.
    unsafe { buffer.copy_from_nonoverlapping(stored.as_ptr(), stored.len()) }
}

unsafe extern "C" fn output_shape<P: Plugin>(
    this: This<Object<P>>,
    index: i32,
    inputs: *const DimsExprs,
    count: i32,
    builder: *mut IExprBuilder,
) -> DimsExprs {
    let shared = shared(&this);
    // SAFETY: these are TensorRT's arguments.
    let expressions = unsafe { Expressions::new(shared.creator.trt.sys(), builder, inputs, count) };
    let shape = shared.answer("give its output a shape", || {
        let index = shared.check(count, index)?;
        expressions.shape(&shared.plugin.output_shape(index, &expressions.inputs()?)?)
    });
    shape.unwrap_or_else(|| expressions.any_shape())
}

unsafe extern "C" fn output_type<P: Plugin>(
    this: This<Object<P>>,
    index: i32,
    inputs: *const i32,
    count: i32,
) -> i32 {
    let (shared, trt) = (shared(&this), shared(&this).creator.trt);
    // SAFETY: TensorRT passes that many types.
    let inputs = unsafe { slice(inputs, count) };
    let code = shared.answer("give its output a type", || {
        let types = Vec::from_iter(inputs.iter().map(|&code| data_type(trt, code)));
        let chosen = shared.plugin.output_type(shared.check(count, index)?, &types);
        let code = type_code(trt, chosen).and_then(Result::ok);
        Ok(code.ok_or_else(|| format!("TensorRT {} has no {chosen}", trt.version()))?)
    });
    code.or(inputs.first().copied()).unwrap_or_default()
}

unsafe extern "C" fn supports<P: Plugin>(
    this: This<Object<P>>,
    last: i32,
    all: *const PluginTensorDesc,
    inputs: i32,
    _outputs: i32,
) -> bool {
    let (shared, trt) = (shared(&this), shared(&this).creator.trt);
    let choose = || {
        shared.check(inputs, 0)?;
        let (linear, mut types) = (trt.sys().value("TensorFormat::kLINEAR")?, Vec::new());
        for index in 0..=usize::try_from(last)? {
            // SAFETY: TensorRT has filled in the descriptions up to `last`.
            let desc = unsafe { tensor_desc(trt.sys(), all, index) };
            if desc.format != linear {
                return Ok(false);
            }
            types.push(data_type(trt, desc.type_));
        }
        Ok(shared.plugin.supports(&types))
    };
    !shared.is_broken.load(Ordering::Relaxed)
        && shared.answer("choose its types", choose).unwrap_or(false)
}

unsafe extern "C" fn workspace<P: Plugin>(
    this: This<Object<P>>,
    inputs: *const PluginTensorDesc,
    input_count: i32,
    outputs: *const PluginTensorDesc,
    output_count: i32,
) -> usize {
    let shared = shared(&this);
    let layouts = |all, count: i32| {
        // SAFETY: TensorRT passes that many descriptions.
        let read = |index| unsafe { Layout::read(shared.creator.trt, all, index) };
        Vec::from_iter((0..count.max(0) as usize).map(read))
    };
    let size = shared.answer("size its workspace", || {
        shared.check(input_count, 0)?;
        Ok(shared.plugin.workspace(&layouts(inputs, input_count), &layouts(outputs, output_count)))
    });
    size.unwrap_or(0)
}

/// A failure fails the call under way by being reported, and TensorRT is told that all is well: after
/// a refusal, 8.5 never destroys this clone. `enqueue` asks for the kernels again, and does refuse.
extern "C" fn initialize<P: Plugin>(this: This<Object<P>>) -> i32 {
    guard::<P, _>("load its kernels", || shared(&this).kernels().map(drop));
    0
}

unsafe extern "C" fn enqueue<P: Plugin>(
    this: This<Object<P>>,
    input_descriptions: *const PluginTensorDesc,
    output_descriptions: *const PluginTensorDesc,
    inputs: *const *const u8,
    outputs: *const *mut u8,
    workspace: *mut u8,
    stream: *mut CUstream_st,
) -> i32 {
    let shared = shared(&this);
    // SAFETY: the counts are the layer's. A build with others breaks the plugin, and `new` compares
    // them with those in a plan.
    let sides = unsafe {
        [
            (input_descriptions, slice(inputs, shared.counts[0])),
            (output_descriptions, slice(outputs.cast(), shared.counts[1])),
        ]
    };
    let (trt, workspace) = (shared.creator.trt, workspace.addr() as u64);
    let run = Run { trt, sides, workspace, stream: stream.cast() };
    guard::<P, _>("run", || shared.plugin.enqueue(shared.kernels()?, &run).map(|()| 0)).unwrap_or(1)
}

extern "C" fn nothing<S>(_: This<S>) {}

extern "C" fn attach<S>(_: This<S>, _: *mut u8, _: *mut u8, _: *mut u8) {}

extern "C" fn configure<S>(_: This<S>, _: *const u8, _: i32, _: *const u8, _: i32) {}

/// The methods for implicit batches, with the answers that NVIDIA's class fixes.
mod implicit {
    use super::*;

    type Dims = *const u8;

    pub fn answer<S>(
        callback: Callback<IPluginV2DynamicExt, S>,
    ) -> Callback<IPluginV2DynamicExt, S> {
        macro_rules! fixed {
            ($($method:ident($($parameter:ty),*) -> $result:ty = $answer:expr;)*) => {{
                $(
                    #[allow(non_snake_case, clippy::unused_unit)]
                    extern "C" fn $method<S>(_: This<S>, $(_: $parameter),*) -> $result {
                        $answer
                    }
                )*
                callback$(.$method($method))*
            }};
        }
        fixed! {
            canBroadcastInputAcrossBatch(i32) -> bool = true;
            configurePlugin_implicit(Dims, i32, Dims, i32, *const i32, *const i32, *const bool, *const bool, i32, i32) -> () = ();
            configureWithFormat(Dims, i32, Dims, i32, i32, i32, i32) -> () = ();
            enqueue_implicit(i32, *const *const u8, *const *mut u8, *mut u8, *mut CUstream_st) -> i32 = 1;
            getOutputDimensions_implicit(i32, Dims, i32) -> Dims32 = Dims32 { nbDims: -1, ..Dims32::default() };
            getWorkspaceSize_implicit(i32) -> usize = 0;
            isOutputBroadcastAcrossBatch(i32, *const bool, i32) -> bool = false;
            supportsFormat(i32, i32) -> bool = false;
        }
    }
}
