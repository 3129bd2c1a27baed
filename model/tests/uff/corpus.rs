//! Files that NVIDIA's converter wrote for other people.

use std::fs;
use std::path::PathBuf;

use nvinfer_model::uff::Operand;
use nvinfer_model::{DataType, Error, ImportError, ImportOptions, Model, Tensor, UffOrder, npy};
use nvinfer_testkit::uff::Array;
use nvinfer_testkit::{Outcome, Trial, corpus, onnxruntime, relative_error, trials};

use crate::{Named, TOLERANCE, borrowed, count, run, tensor};

pub fn tests() -> Vec<Trial> {
    trials![
        trained_models_match_on_the_reference,
        trained_models_match_in_onnxruntime,
        lenet_reads_every_digit,
        all_cnn_reads_16_digits_once_given_a_shape,
        conv_1d_model_agrees_with_onnxruntime,
        attention_model_names_every_custom_operation,
        attention_model_runs_with_closures,
        text_dump_is_refused,
    ]
}

fn file(name: &str) -> Outcome<PathBuf> {
    Ok(corpus()?.join("uff").join(name))
}

/// The arrays of a corpus `.npz` file that start with `in/` or `out/`.
fn arrays(model: &str, prefix: &str) -> Outcome<Named> {
    let all = npy::read_npz(file(&format!("{model}.npz"))?)?.into_iter();
    Ok(all.filter_map(|(name, array)| Some((name.strip_prefix(prefix)?.into(), array))).collect())
}

fn assert_match(actual: &Named, expected: &Named) -> Outcome {
    assert_eq!((actual.len(), expected.len()), (1, 1));
    let ((name, actual), (expected_name, expected)) = (&actual[0], &expected[0]);
    assert_eq!((name, actual.shape()), (expected_name, expected.shape()));
    let error = relative_error(actual.as_slice()?, expected.as_slice()?);
    println!("{name}: relative error {error:.1e}");
    assert!(error <= TOLERANCE, "{name} is off by {error}");
    Ok(())
}

fn in_onnxruntime(model: &Model, inputs: &Named) -> Outcome<Named> {
    let folder = tempfile::tempdir()?;
    let [onnx, given, got] = ["model.onnx", "in.npz", "out.npz"].map(|n| folder.path().join(n));
    model.save(&onnx)?;
    npy::write_npz(&given, borrowed(inputs))?;
    onnxruntime(&onnx, &given, &got)?;
    Ok(npy::read_npz(got)?)
}

fn trained_models_match(runner: fn(&Model, &Named) -> Outcome<Named>) -> Outcome {
    for name in ["lenet5_small", "ppo"] {
        let model = Model::uff(file(&format!("{name}.uff"))?)?;
        assert_eq!(model.opset(), 13);
        assert_match(&runner(&model, &arrays(name, "in/")?)?, &arrays(name, "out/")?)?;
    }
    Ok(())
}

fn trained_models_match_on_the_reference() -> Outcome {
    trained_models_match(run)
}

fn trained_models_match_in_onnxruntime() -> Outcome {
    trained_models_match(in_onnxruntime)
}

/// Feeds all 20 digits as one batch of this shape, and counts the right answers.
fn digits_read(model: &Model, shape: [usize; 4]) -> Outcome<usize> {
    let (mut pixels, mut labels) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(corpus()?.join("images/mnist"))? {
        let entry = entry?;
        labels.push(usize::from(entry.file_name().as_encoded_bytes()[0] - b'0'));
        let image = fs::read(entry.path())?;
        pixels.extend(image[image.len() - 28 * 28..].iter().map(|&p| 1.0 - f32::from(p) / 255.0));
    }
    let input = (model.inputs()[0].name().to_owned(), Tensor::new(shape, pixels)?);
    let (_, scores) = run(model, &vec![input])?.remove(0);
    assert_eq!(scores.shape(), [20, 10]);
    let rows = scores.as_slice::<f32>()?.chunks(10);
    assert!(rows.clone().all(|row| (row.iter().sum::<f32>() - 1.0).abs() < 1e-5));
    // A tie is no answer: after a final ReLU, all ten scores can be equal.
    let wins =
        |(row, label): &(&[f32], usize)| row.iter().filter(|&&p| p >= row[*label]).count() == 1;
    Ok(rows.zip(labels).filter(wins).count())
}

const DIGITS: [(UffOrder, [usize; 4]); 2] =
    [(UffOrder::Native, [20, 28, 28, 1]), (UffOrder::Nchw, [20, 1, 28, 28])];

fn lenet_reads_every_digit() -> Outcome {
    for (order, shape) in DIGITS {
        let options = ImportOptions::new().uff_order(order);
        let model = Model::open_with(file("lenet5_small.uff")?, &options)?;
        assert_eq!(digits_read(&model, shape)?, 20);
        assert_eq!((count(&model, "Transpose"), count(&model, "Add")), (0, 0));
    }
    Ok(())
}

fn all_cnn_reads_16_digits_once_given_a_shape() -> Outcome {
    let error = Model::uff(file("all_cnn.uff")?).unwrap_err().to_string();
    assert!(error.contains("input_layer_1") && error.contains("holds no shape"), "{error}");
    for (order, shape) in DIGITS {
        let options = ImportOptions::new().uff_order(order).input("input_layer_1", shape);
        let model = Model::open_with(file("all_cnn.uff")?, &options)?;
        assert_eq!(digits_read(&model, shape)?, 16);
        assert_eq!(count(&model, "Transpose"), 0);
    }
    Ok(())
}

fn conv_1d_model_agrees_with_onnxruntime() -> Outcome {
    let model = Model::uff(file("small_cnn.uff")?)?;
    assert_eq!(model.inputs()[0].to_string(), "inputs: f32 [batch, 12, 5]");
    assert_eq!(model.outputs()[0].to_string(), "output/BiasAdd: f32 [batch, 3]");
    assert_eq!(count(&model, "Transpose"), 1);
    let inputs = vec![("inputs".into(), tensor(&Array::random("x", &[2, 12, 5], -1.0, 1.0))?)];
    assert_match(&run(&model, &inputs)?, &in_onnxruntime(&model, &inputs)?)
}

fn attention_model_names_every_custom_operation() -> Outcome {
    let options = ImportOptions::new().output("MarkOutput_0");
    let error = Model::open_with(file("small_attention.uff")?, &options).unwrap_err();
    let Error::Import(ImportError::Unsupported { layers, .. }) = &error else { panic!("{error}") };
    let of = |operation: &str| layers.iter().filter(|layer| layer.1 == operation).count();
    assert_eq!((layers.len(), of("_BatchMatMulV2"), of("_MatrixBandPart")), (5, 4, 1));
    let text = error.to_string();
    assert!(layers.iter().all(|(name, kind)| text.contains(name) && text.contains(kind)), "{text}");
    Ok(())
}

fn attention_model_runs_with_closures() -> Outcome {
    let options = ImportOptions::new()
        .uff_operation("BatchMatMulV2", |node| {
            assert_eq!([node.bool("adj_x")?, node.bool("adj_y")?], [Some(false); 2]);
            let (a, b) = (node.input(0)?, node.input(1)?);
            let shape = [&a.shape()[..2], &b.shape()[2..]].concat();
            let product = node.graph().op("MatMul", [a.value(), b.value()]);
            Ok(Operand::new(product, a.data_type(), shape))
        })
        // The converter lost this node's bounds, and its name says that it is a causal mask.
        .uff_operation("MatrixBandPart", |node| {
            let lower = (0..12 * 12).map(|at| f32::from(at % 12 <= at / 12)).collect();
            let mask = node.graph().constant("mask", Tensor::new([1, 12, 12], lower)?);
            Ok(Operand::new(mask, DataType::F32, [1, 12, 12]))
        });
    let model = Model::open_with(file("small_attention.uff")?, &options)?;
    let mut steps = Array::random("x", &[1, 12, 5], -1.0, 1.0);
    let inputs = vec![("inputs".into(), tensor(&steps)?)];
    let before = run(&model, &inputs)?;
    assert_match(&before, &in_onnxruntime(&model, &inputs)?)?;

    // Only the last step's three results may depend on the last step's input.
    steps.values[11 * 5..].fill(2.0);
    let after = run(&model, &vec![("inputs".into(), tensor(&steps)?)])?;
    let (before, after) = (before[0].1.to_f32()?, after[0].1.to_f32()?);
    assert_eq!(before[..33], after[..33]);
    assert_ne!(before[33..], after[33..]);
    Ok(())
}

fn text_dump_is_refused() -> Outcome {
    let dump = file("ssd_mobilenet_v1_coco.pbtxt")?;
    for error in [Model::uff(&dump), Model::open(&dump)].map(|r| r.unwrap_err().to_string()) {
        assert!(error.contains("UFF text dump") && error.contains("lacks the weights"), "{error}");
    }
    Ok(())
}
