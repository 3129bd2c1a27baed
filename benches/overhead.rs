//! What the safe API costs: ResNet-18 in FP16 on device buffers, against the same launch through
//! `nvinfer-sys`.

mod common;

use std::error::Error;
use std::ptr::null_mut;
use std::sync::Arc;

use nvinfer::cudarc::driver::{CudaContext, CudaStream, sys as cuda};
use nvinfer::model::zoo;
use nvinfer::sys::portable::Io;
use nvinfer::sys::{ICudaEngine, IExecutionContext, IRuntime, Owned};
use nvinfer::{DeviceBuffer, Launch, Plan, Precision, TensorRt};
use nvinfer_testkit::allocations;

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A context with its addresses set once, as a C++ program would have it.
struct Raw {
    trt: TensorRt,
    stream: Arc<CudaStream>,
    graph: cuda::CUgraphExec,
    context: Owned<IExecutionContext>,
    _parents: (Owned<ICudaEngine>, Owned<IRuntime>),
}

impl Raw {
    /// # Safety
    /// `addresses` are the input's and the output's, and outlive the result.
    unsafe fn new(
        trt: TensorRt,
        plan: &Plan,
        stream: Arc<CudaStream>,
        addresses: [u64; 2],
    ) -> Result<Self> {
        let (sys, plan, handle) = (trt.sys(), plan.as_bytes(), stream.cu_stream());
        let runtime = sys.create_runtime()?;
        // SAFETY: each object outlives its children, and the caller vouches for the addresses.
        unsafe {
            let engine =
                sys.IRuntime_deserializeCudaEngine(runtime.as_ptr(), plan.as_ptr(), plan.len())?;
            let engine = Owned::new(sys, engine)?;
            let context =
                Owned::new(sys, sys.ICudaEngine_createExecutionContext(engine.as_ptr(), 0)?)?;
            sys.IExecutionContext_setNvtxVerbosity(
                context.as_ptr(),
                sys.value("ProfilingVerbosity::kLAYER_NAMES_ONLY")?,
            )?;
            let addresses = addresses.map(|address| address as *mut u8);
            Io::new(sys, engine.as_ptr())?.enqueue(
                context.as_ptr(),
                &addresses,
                1,
                handle.cast(),
            )?;
            stream.synchronize()?;

            let (mut captured, mut graph) = (null_mut(), null_mut());
            stream.begin_capture(cuda::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
            assert!(sys.IExecutionContext_enqueueV3(context.as_ptr(), handle.cast())?);
            cuda::cuStreamEndCapture(handle, &mut captured).result()?;
            cuda::cuGraphInstantiateWithFlags(&mut graph, captured, 0).result()?;
            Ok(Raw { trt, stream, graph, context, _parents: (engine, runtime) })
        }
    }

    fn run(&self, launch: Launch) {
        let stream = self.stream.cu_stream();
        // SAFETY: the context and its buffers are live, and the run is waited for.
        unsafe {
            if launch == Launch::Graph {
                cuda::cuGraphLaunch(self.graph, stream).result().unwrap();
            } else {
                assert!(
                    self.trt
                        .sys()
                        .IExecutionContext_enqueueV3(self.context.as_ptr(), stream.cast())
                        .unwrap()
                );
            }
            cuda::cuStreamSynchronize(stream).result().unwrap();
        }
    }
}

fn main() -> Result<()> {
    let Some((trt, device)) = common::machine() else { return Ok(()) };
    let Ok(weights) = nvinfer_testkit::asset("resnet18.safetensors") else {
        println!("skipped: needs resnet18.safetensors (NVINFER_TEST_ASSETS)");
        return Ok(());
    };
    let plan = common::builder(trt)
        .precision(Precision::Fp16)
        .build_plan(&zoo::resnet18(&std::fs::read(weights)?)?)?;
    let pixels: Vec<f32> = (0..3 * 224 * 224).map(|index| (index as f32).sin()).collect();
    let stream = CudaContext::new(0)?.new_stream()?;

    let image = DeviceBuffer::from_slice(device, &pixels)?;
    let (raw_logits, mut logits) =
        (DeviceBuffer::<f32>::zeros(device, 1000)?, DeviceBuffer::<f32>::zeros(device, 1000)?);
    let (slice_image, mut slice_logits) =
        (stream.clone_htod(&pixels)?, stream.alloc_zeros::<f32>(1000)?);
    // SAFETY: both buffers are declared before it, so they outlive it.
    let raw =
        unsafe { Raw::new(trt, &plan, stream.clone(), [image.address(), raw_logits.address()])? };
    let engine = trt.load_engine(&plan)?;
    let (mut own, mut with_cudarc) = (engine.context()?, engine.context()?);
    with_cudarc.set_stream(stream.clone())?;

    for launch in [Launch::Graph, Launch::Enqueue] {
        own.set_launch(launch);
        with_cudarc.set_launch(launch);
        let mut run_own =
            || assert!(own.run_into([("image", &image)], [("logits", &mut logits)]).is_ok());
        let mut run_cudarc = || {
            assert!(
                with_cudarc
                    .run_into([("image", &slice_image)], [("logits", &mut slice_logits)])
                    .is_ok()
            )
        };
        let [sys, safe, cudarc] =
            common::race(100, 30, [&mut || raw.run(launch), &mut run_own, &mut run_cudarc]);
        let allocations =
            allocations::during(|| (0..100).for_each(|_| (run_own(), run_cudarc()).0));
        println!("{launch:?}: sys {sys:.1} us; allocations in 200 warm runs: {allocations}");
        println!("  DeviceBuffer {safe:.1} us, ratio {}", common::verdict(safe / sys, 1.02));
        println!("  CudaSlice    {cudarc:.1} us, ratio {}", common::verdict(cudarc / sys, 1.02));
        assert_eq!((own.last_launch(), with_cudarc.last_launch()), (Some(launch), Some(launch)));
    }
    assert_eq!(logits.to_vec()?, raw_logits.to_vec()?);
    assert_eq!(logits.to_vec()?, stream.clone_dtoh(&slice_logits)?);
    Ok(())
}
