//! The example's plugin, and one that fails where it is told to.

#[path = "../../examples/plugin/maxout.rs"]
mod maxout;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

pub use maxout::Maxout;
use nvinfer::cudarc::driver::result::memcpy_dtod_async;
use nvinfer::plugin::{Extent, Failure, FieldType, Fields, Layout, Plugin, Run};
use nvinfer::{DataType, GraphBuilder, Model, TensorRt};
use nvinfer_testkit::{Outcome, skip};

use super::tensorrt;

pub fn with_plugins() -> Outcome<TensorRt> {
    let trt = tensorrt()?;
    if trt.capabilities().plugins { Ok(trt) } else { skip("a TensorRT that has plugins") }
}

/// A TensorRT whose stock plugins load, and include `name`.
pub fn with_stock_plugin(name: &str) -> Outcome<TensorRt> {
    let trt = with_plugins()?;
    if trt.load_stock_plugins().is_err() || trt.plugins()?.iter().all(|it| it.id.name != name) {
        return skip(format!("NVIDIA's stock plugin {name}"));
    }
    Ok(trt)
}

/// A model of one node, from `x` to `y`.
pub fn one_node<const N: usize>(
    operation: &str,
    shapes: [[usize; N]; 2],
    attributes: &[(&str, f32)],
) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, shapes[0]);
    let node = graph.node(operation, [x]).domain("example");
    let y = attributes.iter().fold(node, |node, &(name, value)| node.attribute(name, value)).add();
    graph.declare(y, DataType::F32, shapes[1]);
    graph.output("y", y);
    graph.finish().unwrap()
}

/// The text of the panic that `action` must end in.
#[track_caller]
pub fn panic_of<T>(action: impl FnOnce() -> T) -> String {
    let Err(panic) = catch_unwind(AssertUnwindSafe(action)) else { panic!("expected a panic") };
    *panic.downcast().unwrap()
}

/// How many probes there are with each plan, which keeps apart the tests that run at once.
static LIVE: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// Copies its input, through its workspace. Its `plan` may end with `panic in METHOD` or
/// `error in METHOD`.
pub struct Probe {
    plan: String,
}

impl Probe {
    pub fn fields(plan: &str) -> Fields {
        Fields::new().with_text("plan", plan)
    }

    pub fn live(plan: &str) -> usize {
        LIVE.lock().unwrap().get(plan).copied().unwrap_or(0)
    }

    fn reach(plan: &str, method: &str) -> Result<(), Failure> {
        assert!(!plan.ends_with(&format!("panic in {method}")), "{plan}");
        if plan.ends_with(&format!("error in {method}")) { Err(plan.into()) } else { Ok(()) }
    }
}

impl Plugin for Probe {
    const NAME: &str = "Probe";
    const VERSION: &str = "2";
    const NAMESPACE: &str = "tests";
    const FIELDS: &[(&str, FieldType)] = &[("plan", FieldType::Text)];
    type Kernels = ();

    fn new(fields: &Fields) -> Result<Self, Failure> {
        let plan = fields.get_text("plan")?.to_owned();
        Probe::reach(&plan, "new")?;
        *LIVE.lock().unwrap().entry(plan.clone()).or_default() += 1;
        Ok(Probe { plan })
    }

    fn output_count(&self) -> usize {
        Probe::reach(&self.plan, "output_count").map_or(0, |()| 1)
    }

    fn output_shape(&self, _: usize, inputs: &[Vec<Extent>]) -> Result<Vec<Extent>, Failure> {
        Probe::reach(&self.plan, "output_shape")?;
        // The same shape, by way of each operation.
        let same = |n: &Extent| ((n * 6 + 3) / 2 - 1).div_ceil(3).max(0).min(n);
        Ok(inputs[0].iter().map(same).collect())
    }

    fn output_type(&self, _: usize, inputs: &[DataType]) -> DataType {
        Probe::reach(&self.plan, "output_type").map_or(DataType::F64, |()| inputs[0])
    }

    fn supports(&self, types: &[DataType]) -> bool {
        Probe::reach(&self.plan, "supports").is_ok() && types.iter().all(|&it| it == DataType::F32)
    }

    fn workspace(&self, inputs: &[Layout], _: &[Layout]) -> usize {
        Probe::reach(&self.plan, "workspace").map_or(0, |()| 4 * inputs[0].elements())
    }

    fn load(&self) -> Result<(), Failure> {
        Probe::reach(&self.plan, "load")
    }

    fn enqueue(&self, (): &(), run: &Run) -> Result<(), Failure> {
        let (x, y) = (run.input(0), run.output(0));
        // The builder times the shape that it tunes for, and no test tunes for one row.
        if x.layout.shape()[0] == 1 {
            Probe::reach(&self.plan, "enqueue")?;
        }
        let bytes = 4 * x.layout.elements();
        // SAFETY: the input, the output and the workspace each have that many bytes.
        unsafe {
            memcpy_dtod_async(run.workspace(), x.address, bytes, run.stream())?;
            Ok(memcpy_dtod_async(y.address, run.workspace(), bytes, run.stream())?)
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        *LIVE.lock().unwrap().get_mut(&self.plan).unwrap() -= 1;
        let _ = Probe::reach(&self.plan, "drop");
    }
}
