use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::thread;

use nvinfer::{Batcher, DataType, Dim, Engine, GraphBuilder, Plan, Tensor};
use nvinfer_testkit::{Outcome, Trial, asset, trials};
use serde_json::json;

use crate::common::vision::example;
use crate::common::{assert_close, assert_error, gpu, gpu_builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        batcher_pads_splits_and_fails_a_nan_alone,
        batcher_refuses_what_it_cannot_join,
        batcher_of_a_plan_file_keeps_its_kernels,
        batcher_example_serves_http,
    ]
}

/// `y = sqrt(x)`, and the `sum` of `y` along `axis`.
fn roots(axis: i64) -> Outcome<Plan> {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, ["n", "length"].map(Dim::from));
    let (y, axes) = (graph.op("Sqrt", [x]), graph.ints(&[axis]));
    let sum = graph.op("ReduceSum", [y, axes]);
    graph.output("y", y);
    graph.output("sum", sum);
    Ok(gpu_builder()?.max_batch_size(4).axis("length", 1, 16, 24).build_plan(&graph.finish()?)?)
}

fn load(plan: &Plan) -> Outcome<Engine> {
    Ok(tensorrt()?.load_engine(plan)?)
}

fn check(batcher: &Batcher, [rows, length]: [usize; 2], root: f32) {
    let x = Tensor::new([rows, length], vec![root * root; rows * length]).unwrap();
    let result = batcher.run([("x", x)]).wait();
    let outputs = std::collections::BTreeMap::from_iter(result.unwrap());
    assert_eq!([outputs["y"].shape(), outputs["sum"].shape()], [[rows, length], [rows, 1]]);
    assert_close(outputs["y"].as_slice().unwrap(), &vec![root; rows * length], 1e-2);
    assert_close(outputs["sum"].as_slice().unwrap(), &vec![root * length as f32; rows], 1e-2);
}

fn batcher_pads_splits_and_fails_a_nan_alone() -> Outcome {
    let engine = load(&roots(1)?)?;
    let padded = || Batcher::new(&engine).pad("length", 0);
    let batchers = [padded().also_on(&engine), padded().lengths([24]), Batcher::new(&engine)];
    for (batcher, lengths) in batchers.into_iter().zip([24, 24, 2]) {
        let batcher = batcher.build()?;
        let ask = |thread: usize| {
            for turn in 0..50 {
                check(
                    &batcher,
                    [1 + (thread + turn) % 6, 1 + thread * turn % lengths],
                    1. + thread as f32,
                );
                let nan = batcher.run([("x", Tensor::new([1, 1], vec![-1_f32]).unwrap())]);
                assert_error(nan.wait(), &["NaN"]);
            }
        };
        thread::scope(|scope| (0..8).for_each(|thread| drop(scope.spawn(move || ask(thread)))));
        assert_eq!(batcher.stats().queued, 0);
    }
    Ok(())
}

fn batcher_refuses_what_it_cannot_join() -> Outcome {
    let (across, plan) = (load(&roots(0)?)?, roots(1)?);
    assert_error(Batcher::new(&across).build(), &["may affect one another", "ReduceSum"]);
    assert_error(Batcher::new(&across).assume_independent_samples().build(), &["no row for each"]);
    assert_error(Batcher::new(&load(&plan)?).pad("time", 0).build(), &["time", "\"length\""]);
    let bare = load(&Plan::from_bytes(plan.as_bytes())?)?;
    assert_error(Batcher::new(&bare).build(), &["does not record"]);
    check(&Batcher::new(&bare).assume_independent_samples().pad(1, 0).build()?, [2, 3], 2.);
    Ok(())
}

fn batcher_of_a_plan_file_keeps_its_kernels() -> Outcome {
    let (plan, folder) = (roots(1)?, tempfile::tempdir()?);
    let [path, kernels] = ["a.engine", "a.engine.kernels"].map(|name| folder.path().join(name));
    plan.save(&path)?;
    for _ in 0..2 {
        let batcher = Batcher::new(&load(&Plan::open(&path)?)?).pad("length", 0).build()?;
        assert_eq!(kernels.exists(), tensorrt()?.capabilities().compiles_at_run_time);
        check(&batcher, [3, 5], 3.);
    }
    plan.save(&path)?;
    assert!(!kernels.exists());
    Ok(())
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn batcher_example_serves_http() -> Outcome {
    let (_, folder) = (gpu()?, tempfile::tempdir()?);
    let mut command = example("embed", folder.path())?;
    command.args([asset("minilm.onnx")?, asset("minilm-tokenizer.json")?]);
    command.args(["--port=0", "--queue=1", "--cache-dir"]).arg(folder.path());
    let (mut server, mut line) = (Server(command.stdout(Stdio::piped()).spawn()?), String::new());
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line)?;
    let address = line.trim().strip_prefix("listening on ").expect("the service starts");
    let post = |body: serde_json::Value| {
        let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
        let head = "POST /embed HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length";
        stream
            .write_all(format!("{head}: {}\r\n\r\n{body}", body.to_string().len()).as_bytes())
            .unwrap();
        // A refused body may end in a reset, after the answer.
        let _ = stream.read_to_end(&mut answer);
        let answer = String::from_utf8(answer).unwrap();
        (answer[9..12].parse::<u16>().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    };
    let embedding = |body| serde_json::from_str::<Vec<f32>>(&post(body).1).unwrap();
    assert_eq!(embedding(json!({"text": "Hello"})), embedding(json!({"ids": [101, 7592, 102]})));
    let [eats, dines, stocks] = ["A man is eating.", "Someone has a meal.", "Shares fell today."]
        .map(|text| embedding(json!({"text": text})));
    let distance =
        |other: &[f32]| eats.iter().zip(other).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
    assert!(eats.len() == 384 && distance(&dines) < distance(&stocks));

    for ids in [vec![30_522], vec![-1], vec![], vec![101; 257]] {
        assert_eq!(post(json!({"ids": ids})).0, 400);
    }
    assert_eq!(post(json!({"text": "a".repeat(17 << 10)})).0, 413);
    let is_refused = || (0..200).any(|_| post(json!({"ids": vec![101; 256]})).0 == 429);
    assert!(thread::scope(|scope| {
        [(); 32].map(|()| scope.spawn(is_refused)).into_iter().any(|it| it.join().unwrap())
    }));
    Ok(())
}
