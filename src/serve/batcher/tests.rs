//! The scheduling, with lanes that compute on the CPU: `y = 2 * x`, and the `sum` of each row.

use std::pin::Pin;
use std::sync::{Arc, Mutex, RwLock};
use std::task::{Context, Waker};
use std::thread;
use std::time::{Duration, Instant};

use nvinfer_model::{DataType, Tensor};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::batch::{Batch, Lane};
use super::layout::{InputLayout, Layout, OutputLayout};
use super::{Batcher, Call, Workers};
use crate::error::{Error, Result, TensorFault};
use crate::shape::ShapeRange;

/// A row with this value fails its whole run.
const POISON: f32 = -1.0;

#[derive(Default)]
struct Shared {
    /// Held for writing to keep the lanes busy.
    gate: RwLock<()>,
    /// The shape and the first value of each row of each run.
    runs: Mutex<Vec<(Vec<usize>, Vec<f32>)>>,
}

struct CpuLane(Arc<Shared>, Vec<usize>, Vec<f32>);

impl Lane for CpuLane {
    fn start(&mut self, layout: &Layout, batch: &Batch) -> Result<()> {
        let CpuLane(shared, shape, x) = self;
        *shape = batch.shape(0, &layout.inputs[0]);
        *x = vec![f32::NAN; shape.iter().product()];
        batch.fill(0, &layout.inputs[0], shape, bytemuck::cast_slice_mut(x));
        let firsts = x.iter().step_by(shape[1] * shape[2]).copied().collect();
        shared.runs.lock().unwrap().push((shape.clone(), firsts));
        Ok(())
    }

    fn finish(&mut self, _: &Layout, read: &mut dyn FnMut(&[usize], &[u8])) -> Result<()> {
        let CpuLane(shared, shape, x) = self;
        drop(shared.gate.read());
        if x.contains(&POISON) {
            return Err(Error::TensorRt { action: "run the engine", messages: Vec::new() });
        }
        read(shape, bytemuck::cast_slice(&Vec::from_iter(x.iter().map(|it| 2.0 * it))));
        let sums = x.chunks(shape[1] * shape[2]).map(|row| row.iter().sum::<f32>());
        read(&shape[..1], bytemuck::cast_slice(&Vec::from_iter(sums)));
        Ok(())
    }
}

/// `x` is `[rows, 1..=2, length]`, and its last axis is padded.
fn batcher(lanes: usize, capacity: usize, max_wait: Duration) -> (Batcher, Arc<Shared>) {
    let (data_type, shared) = (DataType::F32, Arc::<Shared>::default());
    let range = ShapeRange { min: vec![1; 3], opt: vec![4, 1, 8], max: vec![4, 2, 8] };
    let output = |name: &str, padded| OutputLayout { name: name.into(), data_type, padded };
    let layout = Layout {
        inputs: vec![InputLayout {
            name: "x".into(),
            data_type,
            range,
            padded: vec![2],
            filler: vec![0; 4],
        }],
        outputs: vec![output("y", vec![2]), output("sum", vec![])],
        batch_sizes: vec![1, 2, 4],
        lengths: vec![2, 4, 8],
        allows_nan: false,
    };
    let lanes =
        (0..lanes).map(|_| Box::new(CpuLane(shared.clone(), vec![], vec![])) as Box<dyn Lane>);
    (
        Batcher { workers: Workers::start(layout, lanes.collect(), capacity, max_wait).unwrap() },
        shared,
    )
}

/// Its elements count up from `first`.
fn input(shape: [usize; 3], first: f32) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|at: usize| first + at as f32).collect())
        .unwrap()
}

fn assert_answers(x: &Tensor, outputs: &[(String, Tensor)]) {
    let values = x.to_f32().unwrap();
    let sums = values.chunks(values.len() / x.shape()[0]).map(|row| row.iter().sum::<f32>());
    assert_eq!((&*outputs[0].0, outputs[0].1.shape()), ("y", x.shape()));
    assert_eq!(outputs[0].1.to_f32().unwrap(), Vec::from_iter(values.iter().map(|it| 2.0 * it)));
    assert_eq!(outputs[1].1.to_f32().unwrap(), Vec::from_iter(sums));
}

type Queued = <Call as IntoFuture>::IntoFuture;

/// Polls it once, which queues it if there is room.
fn queued(call: Call) -> Queued {
    let mut future = call.into_future();
    assert!(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    future
}

fn one(batcher: &Batcher, first: f32) -> Call {
    batcher.run([("x", input([1, 1, 2], first))])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), cases: 96, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_request_is_answered_once_with_its_own_rows(
        requests in prop::collection::vec(([1..11_usize, 1..3, 1..9], 0..12_u8), 1..60),
        (lanes, capacity, threads, wait) in (1..4_usize, 1..40_usize, 1..9_usize, 0..2_u64),
    ) {
        let (batcher, shared) = batcher(lanes, capacity, Duration::from_micros(200 * wait));
        let requests = Vec::from_iter(requests.into_iter().enumerate());
        let serve = |&(index, (shape, fate)): &(usize, ([usize; 3], u8))| {
            let x = input(shape, [POISON, f32::NAN].get(usize::from(fate)).copied().unwrap_or(1000.0 * index as f32));
            let call = batcher.run([("x", x.clone())]);
            match fate {
                0 => assert!(matches!(call.wait(), Err(Error::TensorRt { .. }))),
                1 => assert!(matches!(call.wait(), Err(Error::Tensor { fault: TensorFault::Nan, .. }))),
                2 => _ = Pin::new(&mut call.into_future()).poll(&mut Context::from_waker(Waker::noop())),
                _ => assert_answers(&x, &call.wait().unwrap()),
            }
        };
        thread::scope(|scope| {
            for own in requests.chunks(requests.len().div_ceil(threads)) {
                scope.spawn(move || own.iter().for_each(serve));
            }
        });
        let scheduler = batcher.workers.scheduler.clone();
        drop(batcher);
        let (stats, parts) = (scheduler.stats(), |it: &(_, ([usize; 3], u8))| it.1.0[0].div_ceil(4) as u64);
        let surely = requests.iter().filter(|it| it.1.1 != 2).map(parts).sum();
        prop_assert!((surely..=requests.iter().map(parts).sum()).contains(&(stats.requests + stats.dropped)));
        prop_assert_eq!(stats.queued, 0);
        for (shape, _) in shared.runs.lock().unwrap().iter() {
            prop_assert!([1, 2, 4].contains(&shape[0]) && [2, 4, 8].contains(&shape[2]));
        }
    }
}

#[test]
fn what_is_queued_is_joined_and_the_cancelled_and_the_late_never_run() {
    let (batcher, shared) = batcher(1, 5, Duration::ZERO);
    let gate = shared.gate.write().unwrap();
    let first = queued(one(&batcher, 10.0));
    let long = queued(batcher.run([("x", input([3, 1, 3], 20.0))]));
    drop(queued(one(&batcher, 30.0)));
    let late = one(&batcher, 40.0).deadline(Instant::now() + Duration::from_millis(5)).wait();
    assert!(matches!(late, Err(Error::DeadlineExceeded)));
    let short = queued(one(&batcher, 50.0));
    drop(gate);
    for (future, x) in [
        (first, input([1, 1, 2], 10.0)),
        (long, input([3, 1, 3], 20.0)),
        (short, input([1, 1, 2], 50.0)),
    ] {
        assert_answers(&x, &pollster::block_on(future).unwrap());
    }
    let expected = [(vec![1, 1, 2], vec![10.0]), (vec![4, 1, 4], vec![20.0, 23.0, 26.0, 50.0])];
    assert_eq!(*shared.runs.lock().unwrap(), expected);
    let stats = batcher.stats();
    assert_eq!((stats.requests, stats.dropped, stats.padding()), (3, 2, 5.0 / 18.0));
    assert!(stats.batch_sizes.into_iter().eq([(1, 1), (4, 1)]));
}

#[test]
fn a_full_queue_makes_a_caller_wait_or_refuses_it() {
    let (batcher, shared) = batcher(1, 1, Duration::ZERO);
    let gate = shared.gate.write().unwrap();
    let all = [1.0, 2.0, 3.0].map(|first| (first, queued(one(&batcher, first))));
    assert!(matches!(one(&batcher, 4.0).fail_if_full().wait(), Err(Error::Overloaded)));
    assert_eq!((batcher.stats().queued, batcher.stats().refused), (1, 1));
    drop(gate);
    for (first, future) in all {
        assert_answers(&input([1, 1, 2], first), &pollster::block_on(future).unwrap());
    }
}

#[test]
fn a_longest_wait_holds_a_batch_until_it_is_full_or_the_batcher_is_dropped() {
    let (batcher, shared) = batcher(1, 9, Duration::MAX);
    let mut all = Vec::from_iter((0..5_u8).map(|first| queued(one(&batcher, first.into()))));
    let (last, unqueued) = (all.pop().unwrap(), one(&batcher, 9.0));
    all.into_iter().for_each(|future| assert!(pollster::block_on(future).is_ok()));
    assert_eq!(shared.runs.lock().unwrap().len(), 1);
    drop(batcher);
    assert_answers(&input([1, 1, 2], 4.0), &pollster::block_on(last).unwrap());
    assert!(matches!(unqueued.wait(), Err(Error::Closed)));
}

#[test]
fn a_bad_request_is_refused_before_it_is_queued() {
    let (batcher, shared) = batcher(1, 1, Duration::ZERO);
    let good = input([1, 1, 2], 0.0);
    for (inputs, words) in [
        (vec![], "was not given"),
        (vec![("z", good.clone())], "is not an input"),
        (vec![("x", good.clone()), ("x", good.clone())], "twice"),
        (vec![("x", good.cast(DataType::I32).unwrap())], "holds f32"),
        (vec![("x", input([1, 1, 9], 0.0))], "[1, 1, 9]"),
        (vec![("x", input([0, 1, 2], 0.0))], "[0, 1, 2]"),
        (vec![("x", good.reshape([2]).unwrap())], "[2]"),
    ] {
        let error = batcher.run(inputs).wait().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(shared.runs.lock().unwrap().is_empty());
}
