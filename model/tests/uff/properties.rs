//! Seeded random graphs and files. `PROPTEST_CASES` runs more of them.

use nvinfer_model::{ImportOptions, Model};
use nvinfer_testkit::uff::{Case, DT_INT64, Field, File, Net, Padding, Value, Window, cases};
use nvinfer_testkit::{Outcome, Stop, Trial, trials};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::operations::check_in_onnxruntime;
use crate::{ORDERS, check, check_declared, import, run};

pub fn tests() -> Vec<Trial> {
    trials![
        random_graphs_keep_their_meaning_in_any_layout,
        random_graphs_match_in_onnxruntime,
        damaged_files_never_panic,
        senseless_graphs_never_panic,
    ]
}

/// Checks `property` on `weight` times proptest's number of cases, the same ones in every run.
fn for_all<S: Strategy>(weight: u32, values: S, property: impl Fn(S::Value) -> Outcome) -> Outcome {
    let usual = Config::default();
    let config = Config { cases: weight * usual.cases, failure_persistence: None, ..usual };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let test = |value| property(value).map_err(|stop| TestCaseError::fail(format!("{stop:?}")));
    runner.run(&values, test).map_err(|error| Stop::Fail(error.to_string()))
}

/// Adds the operation that `choice` picks, if it suits `x`. The batch stays the first axis.
fn grow(net: &mut Net, x: &Value, earlier: &[Value], choice: [usize; 4]) -> Option<Value> {
    let ([kind, a, b, c], shape) = (choice, &x.array.shape);
    let rank = shape.len();
    let axis = 1 + a % (rank - 1);
    let named = if b % 2 == 0 { axis as i64 } else { axis as i64 - rank as i64 };
    let padding = [Padding::Same, Padding::Zeros([1, 1])][c % 2];
    let window = Window::new([1 + a % 2, 1 + c / 2 % 2], padding);
    let twin = earlier.iter().find(|other| other.array.shape == *shape).unwrap_or(x);
    Some(match kind % 16 {
        0 if rank == 4 => {
            let weights = net.weights(&[1 + b % 3, 2, shape[3], 1 + b / 3 % 4]);
            net.conv(x, &weights, window)
        }
        1 if rank == 4 => net.pool(["max", "avg"][b % 2], x, [2, 3], window),
        2 | 3 => {
            let mut order: Vec<usize> = (0..rank).collect();
            order.swap(axis, 1 + b % (rank - 1));
            order[1..].rotate_left(c % (rank - 1));
            net.transpose(x, &order)
        }
        4 => {
            let sizes = (a % rank + 1..rank).map(|at| if b >> at & 1 == 0 { shape[at] } else { 1 });
            let constant = net.weights(&sizes.collect::<Vec<_>>());
            net.binary(["add", "sub", "mul"][c % 3], &constant, x)
        }
        5 => net.binary(["add", "max"][c % 2], x, twin),
        6 => net.concat(&[twin, x], named),
        7 => {
            let mut paddings = vec![[0, 0]; rank];
            paddings[axis] = [b % 3, c % 2];
            net.pad(x, &paddings)
        }
        8 if rank > 2 => net.reduce(["mean", "max"][c % 2], x, &[named], Some(c % 4 < 2)),
        9 if rank < 5 => net.expand_dims(x, named),
        10 if rank > 2 => {
            let part = ["::-1", "::2", "-1", "0", "-1:"][c % 5];
            net.slice(x, &format!("{}{part}", ":,".repeat(axis)))
        }
        11 => net.softmax(x, "N+C"),
        12 => {
            let (rows, columns) = (net.flatten(x), shape[1..].iter().product());
            let weights = net.weights(&[[columns, 3], [3, columns]][c % 2]);
            net.matmul(&rows, &weights, ["NC_CK", "NC_KC"][c % 2])
        }
        13 if rank < 5 => net.stack(&[x, twin], named),
        14 => {
            let picks = [0, b % shape[axis]].map(|pick| pick as i32);
            let picks = net.ints(if rank < 5 && c % 2 == 0 { &[1, 2] } else { &[2] }, &picks);
            net.gather(x, &picks, Some(named))
        }
        15 => {
            let mut sizes: Vec<i32> = shape.iter().map(|&size| size as i32).collect();
            sizes[0] = -1;
            sizes.swap(axis, rank - 1);
            let sizes = net.list(&sizes);
            net.reshape(x, &sizes)
        }
        _ => return None,
    })
}

fn random_graphs() -> impl Strategy<Value = ([usize; 3], Vec<[usize; 4]>)> {
    ([1..5_usize, 1..5, 1..5], vec([0..16_usize, 0..60, 0..60, 0..60], 1..9))
}

fn build((sample, choices): ([usize; 3], Vec<[usize; 4]>)) -> Case {
    let mut net = Net::new(2);
    let x = net.input(&sample);
    // A pool of one pixel shows that the graph is NHWC, whichever transposes follow.
    let mut values = vec![net.pool("max", &x, [1, 1], Window::new([1, 1], Padding::Valid))];
    for &choice in &choices {
        values.extend(grow(&mut net, values.last().unwrap(), &values, choice));
    }
    net.finish(&format!("{sample:?} {choices:?}"), values.pop().unwrap())
}

fn random_graphs_keep_their_meaning_in_any_layout() -> Outcome {
    for_all(1, random_graphs(), |graph| {
        let case = build(graph);
        for order in ORDERS {
            let (model, inputs) = import(&case, order)?;
            check(&case, &run(&model, &inputs)?)?;
            check_declared(&model, &case.expected.shape, 2);
        }
        Ok(())
    })
}

fn random_graphs_match_in_onnxruntime() -> Outcome {
    let mut runner = TestRunner::deterministic();
    let graph = |_| build(random_graphs().new_tree(&mut runner).unwrap().current());
    check_in_onnxruntime(&(0..Config::default().cases).map(graph).collect::<Vec<_>>())
}

/// Whatever is accepted must be a model that reads back.
fn survives(bytes: Vec<u8>) -> Outcome {
    for order in ORDERS {
        match Model::from_bytes(bytes.clone(), &ImportOptions::new().uff_order(order)) {
            Ok(model) => {
                let again = Model::from_onnx_bytes(model.to_onnx_bytes()?)?;
                assert_eq!(again.outputs(), model.outputs());
            }
            Err(error) => assert!(error.to_string().starts_with("<model>"), "{error}"),
        }
    }
    Ok(())
}

fn damaged_files_never_panic() -> Outcome {
    let cases = cases();
    let byte = prop_oneof![0..9_u8, any::<u8>()];
    for_all(16, (any::<Index>(), vec((any::<Index>(), byte), 1..4)), |(case, edits)| {
        let mut bytes = case.get(&cases).bytes.clone();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        survives(bytes)
    })
}

/// Each operation's inputs, and the fields that it reads.
const OPERATIONS: [(&str, usize, &str); 21] = [
    ("Conv", 2, "N+C_+CK strides dilation padding number_groups"),
    ("ConvTranspose", 3, "N+C_+KC strides dilation padding"),
    ("Pool", 1, "NC+ kernel strides padding"),
    ("FullyConnected", 2, "NC_CK"),
    ("Binary", 2, ""),
    ("Unary", 1, ""),
    ("Softmax", 1, "axis"),
    ("BatchNorm", 5, "N+C epsilon"),
    ("LRN", 1, "window_size k alpha beta"),
    ("Reshape", 2, ""),
    ("Flatten", 1, ""),
    ("Transpose", 1, "permutation"),
    ("Concat", 2, "axis"),
    ("Stack", 2, "axis"),
    ("Reduce", 1, "axes keepdims"),
    ("Squeeze", 1, "axes"),
    ("ExpandDims", 1, "axis"),
    ("StridedSlice", 4, "begin_mask end_mask shrink_axis_mask"),
    ("Pad", 2, ""),
    ("ArgMax", 1, "axis"),
    ("GatherV2", 2, "axis"),
];

/// Well-formed files whose nodes have extreme numbers and inputs of any kind.
fn senseless_graphs_never_panic() -> Outcome {
    let extremes = [i64::MIN, -(1 << 31), (1 << 31) - 1, 1 << 32, i64::MAX];
    let number = prop_oneof![8 => 0..3_i64, 3 => -2..5_i64, 1 => select(extremes.to_vec())];
    let functions = ["add", "sub", "mul", "div", "pow", "max", "avg", "mean", "prod", "abs"];
    let node = (
        select(OPERATIONS.to_vec()),
        select(functions.to_vec()),
        vec(any::<Index>(), 5),
        vec(number.clone(), 10),
    );
    for_all(32, (vec(number, 8), vec(node, 1..4)), |(numbers, nodes)| {
        let mut file = File::default();
        file.input("x", &[-1, 2, 2, 2]).node("shape", "Shape", &["x"], &[]);
        file.floats("w", &[2, 1, 2, 2], &[1.0; 8]).floats("v", &[2], &[1.0; 2]);
        let mut names: Vec<String> = ["x", "x", "x", "shape", "w", "w", "v"].map(From::from).into();
        for shape in [&[][..], &[0], &[1], &[4], &[4, 2]] {
            let values = numbers.iter().rev().take(shape.iter().product());
            names.push(format!("{shape:?}"));
            let bytes = values.flat_map(|number| number.to_le_bytes()).collect();
            file.constant(names.last().unwrap(), DT_INT64, shape, bytes);
        }
        for (step, ((operation, arity, keys), function, picks, numbers)) in nodes.iter().enumerate()
        {
            let mut fields = vec![("func", Field::from(*function))];
            fields.extend(keys.split_whitespace().zip(numbers.chunks(2)).map(
                |(key, pair)| match key {
                    _ if key.starts_with('N') => ("inputs_orders", Field::Orders(key.into())),
                    "strides" | "dilation" | "kernel" => {
                        (key, Field::Ints(pair.iter().map(|n| n | 1).collect()))
                    }
                    "padding" | "axes" | "permutation" => (key, Field::Ints(pair.into())),
                    _ => (key, Field::Int(pair[0])),
                },
            ));
            let mut inputs: Vec<&str> =
                picks[..*arity].iter().map(|at| &**at.get(&names)).collect();
            if step > 0 {
                inputs[numbers[9] as usize % arity] = &names[names.len() - 1];
            }
            file.node(&step.to_string(), operation, &inputs, &fields);
            names.push(step.to_string());
        }
        survives(file.to_bytes())
    })
}
