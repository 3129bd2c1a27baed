//! Seeded random graphs, through every pass and for every target, against onnxruntime.

use std::path::PathBuf;

use nvinfer_model::{Dim, Model, Rewrite, Target, Tensor, npy};
use nvinfer_testkit::{Outcome, Stop, Trial, onnxruntime_all, run_python, trials};
use tempfile::TempDir;

use crate::support::*;

pub fn all() -> Vec<Trial> {
    trials![
        random_nodes_are_lowered_for_each_target,
        random_graphs_keep_their_answers_through_the_passes,
        random_graphs_are_right_on_the_reference,
        random_graphs_take_a_batch_or_refuse_it,
    ]
}

const TARGETS: [&str; 6] = ["8.2", "8.5", "8.6", "10.3", "11.4", "rtx-1.6"];

struct Graph {
    path: PathBuf,
    model: Model,
    inputs: Named,
    outputs: Named,
}

/// `count` graphs of `length` kinds of node.
fn graphs(first_seed: usize, count: usize, length: usize) -> Outcome<(TempDir, Vec<Graph>)> {
    let script = [
        include_str!("cases/random_graphs.py"),
        include_str!("cases/random_nodes.py"),
        "main(KINDS)",
    ];
    let folder = TempDir::new()?;
    let numbers = [first_seed, count, length].map(|number| number.to_string().into());
    let arguments = [folder.path().as_os_str().to_owned()].into_iter().chain(numbers);
    let names = run_python(&["numpy", "onnx", "onnxruntime"], &script.join("\n"), arguments)?;
    let open = |name: &str| {
        let path = folder.path().join(name);
        let arrays = npy::read_npz(path.with_extension("npz"))?;
        let having = |prefix| {
            let own = |(name, it): &(String, Tensor)| {
                Some((name.strip_prefix(prefix)?.to_owned(), it.clone()))
            };
            arrays.iter().filter_map(own).collect()
        };
        Ok(Graph {
            model: Model::onnx(path.with_extension("onnx"))?,
            inputs: having("in/"),
            outputs: having("out/"),
            path,
        })
    };
    let all = names.lines().map(open).collect::<Outcome<Vec<_>>>()?;
    assert_eq!(all.len(), count);
    Ok((folder, all))
}

/// A changed model, and what it must give.
struct Job {
    file: PathBuf,
    expected: Named,
    tolerance: f64,
}

impl Job {
    fn new(
        graph: &Graph,
        tag: &str,
        model: &Model,
        [inputs, expected]: [&Named; 2],
        tolerance: f64,
    ) -> Outcome<Self> {
        let file = graph.path.with_extension(format!("{tag}.onnx"));
        model.save(&file)?;
        npy::write_npz(file.with_extension("in.npz"), inputs.iter().map(|(name, it)| (name, it)))?;
        Ok(Self { file, expected: expected.clone(), tolerance })
    }
}

fn run(jobs: &[Job]) -> Outcome<Vec<Named>> {
    onnxruntime_all(
        jobs.iter().map(|job| ["onnx", "in.npz", "out.npz"].map(|it| job.file.with_extension(it))),
    )?;
    jobs.iter().map(|job| Ok(npy::read_npz(job.file.with_extension("out.npz"))?)).collect()
}

fn check(jobs: &[Job]) -> Outcome {
    let fault = |(job, actual): (&Job, Named)| match compare(&actual, &job.expected, job.tolerance)
    {
        Err(Stop::Fail(why)) => Some(format!("{}: {why}\n", job.file.display())),
        _ => None,
    };
    let faults: String = jobs.iter().zip(run(jobs)?).filter_map(fault).collect();
    ensure(faults.is_empty(), || faults.clone())
}

fn named<T>(graph: &Graph, result: nvinfer_model::Result<T>) -> Outcome<T> {
    result.map_err(|error| Stop::Fail(format!("{}: {error}", graph.path.display())))
}

fn random_nodes_are_lowered_for_each_target() -> Outcome {
    let ((_folder, graphs), mut jobs, mut old) = (graphs(0, 360, 1)?, Vec::new(), Vec::new());
    for (graph, target) in graphs.iter().flat_map(|graph| TARGETS.map(|target| (graph, target))) {
        let mut model = graph.model.clone();
        named(graph, model.lower(target.parse::<Target>()?))?;
        let job = Job::new(graph, target, &model, [&graph.inputs, &graph.outputs], FP32)?;
        if ["8.2", "8.5"].contains(&target) {
            old.extend([target.into(), job.file.clone()]);
        }
        jobs.push(job);
    }
    run_python(&["onnx"], include_str!("cases/old_parsers.py"), old)?;
    check(&jobs)
}

fn random_graphs_keep_their_answers_through_the_passes() -> Outcome {
    let ((_folder, graphs), mut jobs) = (graphs(1000, 240, 4)?, Vec::new());
    for (graph, target) in graphs.iter().zip(TARGETS.iter().cycle()) {
        let (mut model, target) = (graph.model.clone(), target.parse::<Target>()?);
        let data = [&graph.inputs, &graph.outputs];
        named(graph, model.rewrite(Rewrite::ALL))?;
        named(graph, model.lower(target))?;
        named(graph, model.rewrite(Rewrite::ALL))?;
        named(graph, model.expand_sigmoids())?;
        named(graph, model.protect_biases())?;
        jobs.push(Job::new(graph, "rewritten", &model, data, FP32)?);
        let mut guarded = model.clone();
        named(graph, guarded.protect_reductions())?;
        jobs.push(Job::new(graph, "guarded", &guarded, data, FP32)?);
        let mut split = model.clone();
        if split.split_fp32_products().is_ok() {
            jobs.push(Job::new(graph, "split", &split, data, FP32)?);
        }
        // FP16 may move a value across one of the steps that the first node of a graph takes.
        // onnxruntime cannot scatter in FP16 with a reduction.
        let name = graph.path.to_string_lossy();
        if !name.contains('!') && !name.contains("scatter") {
            named(graph, model.convert_to_fp16())?;
            named(graph, model.lower(target))?;
            jobs.push(Job::new(graph, "fp16", &model, data, FP16)?);
        }
    }
    check(&jobs)
}

fn random_graphs_are_right_on_the_reference() -> Outcome {
    let (_folder, graphs) = graphs(2000, 240, 3)?;
    let fault = |graph: &Graph| {
        let result = on_reference(&graph.model, &graph.inputs)
            .and_then(|it| compare(&it, &graph.outputs, FP32));
        result.err().map(|why| format!("{}: {why:?}\n", graph.path.display()))
    };
    let faults: String = graphs.iter().filter_map(fault).collect();
    ensure(faults.is_empty(), || faults.clone())
}

fn random_graphs_take_a_batch_or_refuse_it() -> Outcome {
    let (_folder, mut graphs) = graphs(3000, 360, 2)?;
    let is_single = |graph: &Graph| {
        graph.model.inputs().iter().all(|it| matches!(it.shape(), Some([Dim::Fixed(1), ..])))
    };
    graphs.retain(is_single);
    let (mut singles, mut batched) = (Vec::new(), Vec::new());
    for graph in &graphs {
        let mut model = graph.model.clone();
        if model.make_batch_dynamic().is_ok() {
            let mut other = graph.inputs.clone();
            other[0].1 = noise(other[0].1.shape(), 1);
            // ONNX's checker refuses onnxruntime's own operations.
            let mut single = graph.model.clone();
            named(graph, single.lower(Target::ONNX))?;
            named(graph, model.lower(Target::ONNX))?;
            singles.push(Job::new(graph, "other", &single, [&other, &Named::new()], FP32)?);
            batched.push((graph, model, other));
        }
    }
    println!("{} of {} graphs take a batch", batched.len(), graphs.len());
    assert!(batched.len() * 2 > graphs.len());
    let joined = |a: &Named, b: &Named| -> Named {
        a.iter()
            .zip(b)
            .map(|((name, a), (_, b))| (name.clone(), stack(&[a.clone(), b.clone()])))
            .collect()
    };
    let job = |((graph, model, other), answer): (&(&Graph, Model, Named), Named)| {
        Job::new(
            graph,
            "batch",
            model,
            [&joined(&graph.inputs, other), &joined(&graph.outputs, &answer)],
            FP32,
        )
    };
    check(&batched.iter().zip(run(&singles)?).map(job).collect::<Outcome<Vec<_>>>()?)
}
