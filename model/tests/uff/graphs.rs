//! The form of the imported graph: layouts, fusions, names, inputs and outputs.

use nvinfer_model::{DataType, ImportOptions, Model, Tensor, UffOrder, f16};
use nvinfer_testkit::uff::{Case, DT_FLOAT16, Field, File, Net, Padding, Window, cases};
use nvinfer_testkit::{Outcome, Trial, run_python, trials};

use crate::{ORDERS, check, count, import, run, tensor};

pub fn tests() -> Vec<Trial> {
    trials![
        nchw_input_leaves_no_transpose,
        constants_fold_and_neighbours_fuse,
        nodes_and_tensors_keep_their_names,
        any_node_can_be_an_output,
        any_node_can_be_an_input,
        a_stored_nchw_shape_is_recognised,
        a_graph_that_transposes_its_nchw_input_is_left_alone,
        lost_keepdims_is_inferred_from_a_following_layer,
        groups_other_than_depthwise_split_the_channels,
        half_precision_graphs_keep_their_type,
        shared_weights_are_stored_once,
        a_long_chain_needs_no_deep_stack,
    ]
}

fn case(name: &str) -> Case {
    cases().into_iter().find(|case| case.name == name).unwrap()
}

fn operations(model: &Model) -> String {
    let counts = model.summary().operations.into_iter().map(|(name, n)| format!("{n} {name}"));
    counts.collect::<Vec<_>>().join(", ")
}

fn nchw_input_leaves_no_transpose() -> Outcome {
    let networks = ["classifier", "reshape_classifier", "squeeze_and_excite", "segmenter"];
    for case in networks.map(|name| case(&format!("net_{name}"))) {
        assert_eq!(count(&import(&case, UffOrder::Nchw)?.0, "Transpose"), 0, "{}", case.name);
        assert_eq!(count(&import(&case, UffOrder::Native)?.0, "Transpose"), 1, "{}", case.name);
    }
    assert_eq!(operations(&import(&case("transpose_and_back"), UffOrder::Native)?.0), "1 Tanh");
    Ok(())
}

fn constants_fold_and_neighbours_fuse() -> Outcome {
    for (name, expected) in [
        ("net_unfused_batch_norm", "1 Add, 1 Conv, 1 Mul, 1 Transpose"),
        ("net_box_predictors", "1 Concat, 2 Conv, 2 Reshape, 1 Squeeze, 2 Transpose"),
        ("net_reshape_classifier", "1 Conv, 1 Gemm, 1 Reshape"),
        ("conv_after_uneven_pad", "1 Conv, 1 Transpose"),
        ("conv_transpose_nchw_bias", "1 ConvTranspose"),
        ("pool_max_padding_after_relu", "1 MaxPool, 1 Relu, 1 Transpose"),
    ] {
        assert_eq!(operations(&import(&case(name), UffOrder::Nchw)?.0), expected, "{name}");
    }
    for case in cases().iter().filter(|case| case.name.ends_with("_folded")) {
        let found = operations(&import(case, UffOrder::Native)?.0);
        assert!(found == "1 Add" || found == "1 Mul", "{}: {found}", case.name);
    }
    Ok(())
}

/// `x`, a 1x1 convolution `conv` that sums the three channels twice, `bias` and `relu`.
fn small(input_shape: &[i64]) -> File {
    let mut file = File::default();
    let orders = ("inputs_orders", Field::Orders("N+C_+CK".into()));
    file.input("x", input_shape).floats("w", &[1, 1, 3, 2], &[1.0; 6]);
    file.node("conv", "Conv", &["x", "w"], &[orders]).floats("b", &[2], &[10.0, -20.0]);
    file.node("bias", "Binary", &["conv", "b"], &[("func", "add".into())]);
    file.node("relu", "Activation", &["bias"], &[("func", "relu".into())]);
    file
}

fn nodes_and_tensors_keep_their_names() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    let bytes = small(&[-1, 4, 5, 3]).output("relu").to_bytes();
    Model::from_bytes(bytes, &ImportOptions::new())?.save(&path)?;
    let script = "import onnx, sys\n\
        for node in onnx.load(sys.argv[1]).graph.node: print(node.name, *node.input, *node.output)";
    let nodes = run_python(&["onnx"], script, [path])?;
    let expected = [
        "conv/Transpose x conv/Transpose",
        "conv conv/Transpose w b bias",
        "relu bias relu/stored",
        "relu/Transpose relu/stored relu",
    ];
    assert_eq!(nodes.lines().collect::<Vec<_>>(), expected);
    Ok(())
}

fn any_node_can_be_an_output() -> Outcome {
    let names = ["conv", "bias:0", "MarkOutput_0", "relu", "b"];
    let options = names.into_iter().fold(ImportOptions::new(), ImportOptions::output);
    let model = Model::from_bytes(small(&[1, 1, 2, 3]).output("relu").to_bytes(), &options)?;
    let x = Tensor::new([1, 1, 2, 3], vec![1.0_f32, 2.0, 3.0, 10.0, 10.0, 10.0])?;
    let outputs = run(&model, &vec![("x".into(), x)])?;
    let relu = [16.0, 0.0, 40.0, 10.0];
    let expected: [&[f32]; 5] =
        [&[6.0, 6.0, 30.0, 30.0], &[16.0, -14.0, 40.0, 10.0], &relu, &relu, &[10.0, -20.0]];
    assert_eq!(outputs.iter().map(|output| &output.0).collect::<Vec<_>>(), names);
    for ((name, output), expected) in outputs.iter().zip(expected) {
        assert_eq!(output.as_slice::<f32>()?, expected, "{name}");
    }

    let unmarked = Model::from_bytes(small(&[1, 1, 2, 3]).to_bytes(), &ImportOptions::new())?;
    assert_eq!(unmarked.outputs()[0].to_string(), "relu: f32 [1, 1, 2, 2]");
    Ok(())
}

fn any_node_can_be_an_input() -> Outcome {
    let options = ImportOptions::new().input("conv", [1, 1, 1, 2]);
    let model = Model::from_bytes(small(&[]).output("relu").to_bytes(), &options)?;
    let outputs =
        run(&model, &vec![("conv".into(), Tensor::new([1, 1, 1, 2], vec![1_f32, 25.0])?)])?;
    assert_eq!(outputs[0].1.as_slice::<f32>()?, [11.0, 5.0]);
    Ok(())
}

fn a_stored_nchw_shape_is_recognised() -> Outcome {
    for order in ORDERS {
        let bytes = small(&[1, 3, 1, 2]).output("conv").to_bytes();
        let model = Model::from_bytes(bytes, &ImportOptions::new().uff_order(order))?;
        let x = Tensor::new([1, 3, 1, 2], vec![1.0_f32, 10.0, 2.0, 10.0, 3.0, 10.0])?;
        let outputs = run(&model, &vec![("x".into(), x)])?;
        assert_eq!(outputs[0].1, Tensor::new([1, 1, 2, 2], vec![6.0_f32, 6.0, 30.0, 30.0])?);
    }
    Ok(())
}

fn a_graph_that_transposes_its_nchw_input_is_left_alone() -> Outcome {
    let mut net = Net::new(2);
    let (x, weights) = (net.input(&[3, 6, 7]), net.weights(&[3, 3, 3, 4]));
    let y = net.transpose(&x, &[0, 2, 3, 1]);
    let y = net.conv(&y, &weights, Window::new([1, 1], Padding::Same));
    let y = net.transpose(&y, &[0, 3, 1, 2]);
    let case = Case { channels_first: true, ..net.finish("sandwich", y) };
    for order in ORDERS {
        let (model, inputs) = import(&case, order)?;
        check(&case, &run(&model, &inputs)?)?;
        assert_eq!(operations(&model), "1 Conv");
    }
    Ok(())
}

fn lost_keepdims_is_inferred_from_a_following_layer() -> Outcome {
    let mut file = File::default();
    let axes = ("axes", Field::Ints(vec![1, 2]));
    file.input("x", &[1, 2, 1, 2]).node(
        "mean",
        "Reduce",
        &["x"],
        &[("func", "mean".into()), axes.clone()],
    );
    file.node("y", "Squeeze", &["mean"], &[axes]);
    let model = Model::from_bytes(file.to_bytes(), &ImportOptions::new())?;
    let x = Tensor::new([1, 2, 1, 2], vec![1.0_f32, 2.0, 3.0, 6.0])?;
    assert_eq!(run(&model, &vec![("x".into(), x)])?[0].1, Tensor::new([1, 2], vec![2.0_f32, 4.0])?);
    Ok(())
}

fn groups_other_than_depthwise_split_the_channels() -> Outcome {
    let mut file = File::default();
    let fields =
        [("inputs_orders", Field::Orders("N+C_+CK".into())), ("number_groups", Field::Int(2))];
    file.input("x", &[1, 1, 1, 4]).floats("w", &[1, 1, 2, 2], &[1.0, 100.0, 10.0, 1000.0]);
    file.node("y", "Conv", &["x", "w"], &fields);
    let model = Model::from_bytes(file.to_bytes(), &ImportOptions::new())?;
    let x = Tensor::new([1, 1, 1, 4], vec![1.0_f32, 2.0, 3.0, 4.0])?;
    assert_eq!(run(&model, &vec![("x".into(), x)])?[0].1.as_slice::<f32>()?, [21.0, 4300.0]);
    Ok(())
}

fn half_precision_graphs_keep_their_type() -> Outcome {
    let halves = |values: [f32; 2]| values.map(f16::from_f32).to_vec();
    let scale = halves([0.5, 4.0]).into_iter().flat_map(f16::to_le_bytes).collect();
    let fields = [("dtype", Field::DataType(DT_FLOAT16)), ("shape", Field::Ints(vec![-1, 2]))];
    let mut file = File::default();
    file.node("x", "Input", &[], &fields).constant("scale", DT_FLOAT16, &[2], scale);
    file.node("product", "Binary", &["x", "scale"], &[("func", "mul".into())]);
    file.node("y", "Activation", &["product"], &[("func", "relu6".into())]);
    let model = Model::from_bytes(file.to_bytes(), &ImportOptions::new())?;
    assert!(!model.uses(DataType::F32));
    let outputs = run(&model, &vec![("x".into(), Tensor::new([1, 2], halves([3.0, 3.0]))?)])?;
    assert_eq!(outputs[0].1.as_slice::<f16>()?, halves([1.5, 6.0]));
    Ok(())
}

fn shared_weights_are_stored_once() -> Outcome {
    let mut net = Net::new(1);
    let (mut state, weights) = (net.input(&[8]), net.weights(&[8, 8]));
    for _ in 0..5 {
        state = net.matmul(&state, &weights, "NC_CK");
    }
    let case = net.finish("unrolled", state);
    let model = Model::from_bytes(case.bytes.clone(), &ImportOptions::new())?;
    assert_eq!(model.summary().parameters, 64);
    check(&case, &run(&model, &vec![(case.inputs[0].0.clone(), tensor(&case.inputs[0].1)?)])?)
}

fn a_long_chain_needs_no_deep_stack() -> Outcome {
    let mut file = File::default();
    file.input("0", &[1, 2]);
    for step in 1..=30_000 {
        let previous = (step - 1).to_string();
        file.node(&step.to_string(), "Unary", &[&previous], &[("func", "neg".into())]);
    }
    assert_eq!(count(&Model::from_bytes(file.to_bytes(), &ImportOptions::new())?, "Neg"), 30_000);
    Ok(())
}
