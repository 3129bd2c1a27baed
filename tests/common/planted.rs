//! A network in which one layer, chosen by a seed, overflows FP16.

use nvinfer::check::{Cause, Check};
use nvinfer::model::Window;
use nvinfer::{Builder, DataType, GraphBuilder, Model, Tensor};
use nvinfer_testkit::{Outcome, skip};

use super::models::noise;
use super::tensorrt;

const LAYERS: [&str; 8] = ["conv0", "conv1", "conv2", "conv3", "conv4", "conv5", "fc6", "fc7"];

pub struct Planted {
    pub model: Model,
    pub input: Tensor,
    /// The layer that overflows.
    pub layer: &'static str,
    /// The layers that hold the large values, up to the one that scales them back.
    pub affected: Vec<String>,
}

/// Activations are in the hundreds, but one layer has a gain of 1024 that the next takes back. No
/// weight shows it.
pub fn planted(seed: u64) -> Planted {
    planted_in_batch(seed, 1)
}

pub fn planted_in_batch(seed: u64, batch: usize) -> Planted {
    let chosen = (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % (LAYERS.len() - 1);
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DataType::F32, [batch, 8, 8, 8]);
    let (mut order, mut skip) = (Vec::new(), x);
    let mut layer = |graph: &mut GraphBuilder, name: String| {
        graph.layer(&name);
        order.push(name);
    };
    for (index, name) in LAYERS.into_iter().enumerate() {
        let gain = match index.checked_sub(chosen) {
            Some(0) => 1024.0,
            Some(1) => 1.0 / 1024.0,
            _ => 1.0,
        };
        let shape: &[usize] = match name {
            "fc6" => &[32, 128],
            "fc7" => &[10, 32],
            _ => &[8, 8, 3, 3],
        };
        let scale = gain * (6.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
        if name == "fc6" {
            layer(&mut graph, "pool".into());
            x = graph.max_pool(x, &Window::new([2, 2]).strides([2, 2]));
            layer(&mut graph, "flatten".into());
            x = graph.reshape(x, &[batch as i64, 128]);
        }
        layer(&mut graph, name.into());
        let weights = graph
            .constant(&format!("{name}.weight"), noise(shape, 100 * seed + index as u64, scale));
        x = match shape.len() {
            2 => graph.linear(x, weights, None),
            _ => graph.conv(x, weights, None, &Window::new([3, 3]).pads([1, 1], [1, 1])),
        };
        if index == 3 && chosen != 3 {
            layer(&mut graph, "sum".into());
            x = graph.op("Add", [x, skip]);
        }
        if name != "fc7" {
            layer(&mut graph, format!("relu{index}"));
            x = graph.relu(x);
        }
        skip = if index == 1 && chosen != 1 { x } else { skip };
    }
    graph.output("y", x);
    let place = |index: usize| order.iter().position(|name| name == LAYERS[index]).unwrap();
    let mut affected = order[place(chosen)..=place(chosen + 1)].to_vec();
    affected.sort();
    let (model, input) = (graph.finish().unwrap(), noise(&[batch, 8, 8, 8], seed, 500.0));
    Planted { model, input, layer: LAYERS[chosen], affected }
}

/// Checks, locates and mends, on the CPU or on a GPU as `check` has it. Gives the layer.
pub fn names_and_mends(
    Planted { model, input, layer, affected }: Planted,
    builder: &Builder,
    check: fn(Check) -> Check,
) -> Outcome<&'static str> {
    let check = check(Check::new(builder, &model).data(input));
    let mut checked =
        check.on_build(|number, purpose| println!("  build {number}: {purpose}")).run()?;
    println!("planted at {layer}\n{}", checked.report());
    if checked.report().passed
        && !checked.report().on_cpu
        && tensorrt()?.capabilities().precision_flags
    {
        return skip(format!("a builder that finds FP16 the faster for {layer}"));
    }
    assert!(!checked.report().passed && checked.report().kept_in_fp32.is_empty());

    let found = checked.locate()?.expect("it failed");
    println!("{found}");
    assert_eq!(found.layer, layer);
    assert!(matches!(found.cause, Cause::Overflow { peak, .. } if peak > 65504.0));

    let (fix, report) = checked.fix()?.expect("FP32 mends an overflow");
    println!("{fix:?}\n{report}");
    assert_eq!(Vec::from_iter(fix.layers()), affected);
    assert!(report.passed && report.error() <= super::FP16 && fix.allows_tf32());
    assert!(
        checked.builds()
            <= if found.suspect.as_deref() == Some(layer) && report.on_cpu { 5 } else { 10 }
    );
    Ok(layer)
}
