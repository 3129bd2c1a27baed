//! Running a plan as a C++ program would: addresses set once, and a graph captured by hand.

use std::ptr::null_mut;
use std::sync::Arc;

use nvinfer::cudarc::driver::{CudaStream, sys as cuda};
use nvinfer::sys::portable::Io;
use nvinfer::sys::{ICudaEngine, IExecutionContext, IRuntime, Owned};
use nvinfer::{Launch, Plan, TensorRt};
use nvinfer_testkit::Outcome;

type Enqueue = Box<dyn Fn(cuda::CUstream) -> bool>;

/// Somebody's execution context, which has run once.
pub struct Raw {
    stream: Arc<CudaStream>,
    graph: cuda::CUgraphExec,
    enqueue: Enqueue,
}

/// In the order in which they must be dropped.
struct Objects(Owned<IExecutionContext>, Owned<ICudaEngine>, Owned<IRuntime>);

impl Objects {
    fn context(&self) -> *mut IExecutionContext {
        self.0.as_ptr()
    }
}

impl Raw {
    /// A context of `nvinfer-sys`.
    ///
    /// # Safety
    /// `addresses` are the input's and the output's, and outlive the result.
    pub unsafe fn sys(
        trt: TensorRt,
        plan: &Plan,
        stream: Arc<CudaStream>,
        addresses: [u64; 2],
    ) -> Outcome<Self> {
        let (sys, plan) = (trt.sys(), plan.as_bytes());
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
            for (tensor, address) in Io::new(sys, engine.as_ptr())?.tensors().iter().zip(addresses)
            {
                let (name, address) = (tensor.name.as_ptr(), address as *mut u8);
                assert!(sys.IExecutionContext_setTensorAddress(context.as_ptr(), name, address)?);
            }
            let objects = Objects(context, engine, runtime);
            let enqueue = move |stream: cuda::CUstream| {
                sys.IExecutionContext_enqueueV3(objects.context(), stream.cast()).unwrap()
            };
            Raw::new(stream, Box::new(enqueue))
        }
    }

    /// Runs `enqueue` once, and then captures it.
    pub fn new(stream: Arc<CudaStream>, enqueue: Enqueue) -> Outcome<Self> {
        let (handle, mut captured, mut graph) = (stream.cu_stream(), null_mut(), null_mut());
        assert!(enqueue(handle));
        stream.synchronize()?;
        stream.begin_capture(cuda::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        assert!(enqueue(handle));
        // SAFETY: the stream is being captured, and both pointers are places for results.
        unsafe {
            cuda::cuStreamEndCapture(handle, &mut captured).result()?;
            cuda::cuGraphInstantiateWithFlags(&mut graph, captured, 0).result()?;
        }
        Ok(Raw { stream, graph, enqueue })
    }

    /// Launches the graph, and does not wait.
    pub fn replay(&self) {
        // SAFETY: the context and its buffers are live, and their owner waits.
        unsafe { cuda::cuGraphLaunch(self.graph, self.stream.cu_stream()).result().unwrap() }
    }

    pub fn run(&self, launch: Launch) {
        let stream = self.stream.cu_stream();
        // SAFETY: the context and its buffers are live, and the run is waited for.
        unsafe {
            if launch == Launch::Graph {
                self.replay();
            } else {
                assert!((self.enqueue)(stream));
            }
            cuda::cuStreamSynchronize(stream).result().unwrap();
        }
    }
}
