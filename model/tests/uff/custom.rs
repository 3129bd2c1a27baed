//! Operations that a closure lowers.

use nvinfer_model::uff::Operand;
use nvinfer_model::{DataType, Dim, ImportOptions, Model, Tensor, UffOrder};
use nvinfer_testkit::uff::{DT_INT32, Field, File};
use nvinfer_testkit::{Outcome, Trial, trials};

use crate::run;

pub fn tests() -> Vec<Trial> {
    trials![
        a_closure_works_in_tensorflows_layout,
        a_closure_reads_fields_and_constants,
        a_closure_can_replace_a_built_in_operation,
        a_closures_mistakes_name_the_node,
        unneeded_custom_operations_are_left_out,
    ]
}

/// `x`, then `mine` with these fields and the constant [1, 2, 3], then `y`, its negation.
fn with_custom(fields: &[(&str, Field)]) -> Vec<u8> {
    let mut file = File::default();
    file.input("x", &[-1, 1, 2, 3]).floats("c", &[3], &[1.0, 2.0, 3.0]);
    file.node("abs", "Unary", &["x"], &[("func", "abs".into())]);
    file.node("mine", "_Mine", &["abs", "c"], fields);
    file.node("y", "Unary", &["mine"], &[("func", "neg".into())]).output("y").to_bytes()
}

fn a_closure_works_in_tensorflows_layout() -> Outcome {
    let options = ImportOptions::new().uff_order(UffOrder::Nchw).uff_operation("Mine", |node| {
        let (x, scale) = (node.input(0)?, node.input(1)?);
        assert_eq!(x.shape(), [Dim::from("batch"), 1.into(), 2.into(), 3.into()]);
        let product = node.graph().op("Mul", [x.value(), scale.value()]);
        let rows = node.graph().reshape(product, &[-1, 3]);
        Ok(Operand::new(rows, x.data_type(), [Dim::from("2*batch"), 3.into()]))
    });
    let model = Model::from_bytes(with_custom(&[]), &options)?;
    assert_eq!(model.outputs()[0].to_string(), "y: f32 [2*batch, 3]");
    let x = Tensor::new([1, 3, 1, 2], vec![1.0_f32, 10.0, 2.0, 20.0, 3.0, 30.0])?;
    let outputs = run(&model, &vec![("x".into(), x)])?;
    assert_eq!(outputs[0].1.as_slice::<f32>()?, [-1.0, -4.0, -9.0, -10.0, -40.0, -90.0]);
    Ok(())
}

fn a_closure_reads_fields_and_constants() -> Outcome {
    let fields = [
        ("topK_u_int", Field::Int(100)),
        ("threshold_u_float", Field::Float(0.5)),
        ("order_u_ilist", Field::Ints(vec![0, 2, -1])),
        ("variance_u_flist", Field::Floats(vec![0.25, 2.0])),
        ("adj_x", Field::Bool(true)),
        ("data_format", "b'NHWC'".into()),
        ("T", Field::DataType(DT_INT32)),
    ];
    let options = ImportOptions::new().uff_operation("_Mine", |node| {
        assert_eq!((node.name(), node.operation(), node.input_count()), ("mine", "_Mine", 2));
        assert_eq!((node.int("topK")?, node.bool("adj_x")?), (Some(100), Some(true)));
        assert_eq!((node.float("threshold")?, node.float("absent")?), (Some(0.5), None));
        assert_eq!(node.ints("order_u_ilist")?, [0, 2, -1]);
        assert_eq!(node.floats("variance")?, [0.25, 2.0]);
        assert_eq!(node.text("data_format")?, Some("NHWC"));
        assert_eq!(node.data_type("T")?, Some(DataType::I32));
        assert!(node.int("order").is_err() && node.int("threshold").is_err());
        assert_eq!(node.constant(0), None);
        assert_eq!(node.constant(1), Some(Tensor::vector(vec![1.0_f32, 2.0, 3.0])));
        Err("all read".into())
    });
    let error = Model::from_bytes(with_custom(&fields), &options).unwrap_err();
    assert_eq!(error.to_string(), "<model>: node \"mine\" (_Mine): all read");
    Ok(())
}

fn a_closure_can_replace_a_built_in_operation() -> Outcome {
    let mut file = File::default();
    file.input("x", &[1, 1]).floats("w", &[1, 1], &[2.0]).floats("b", &[1], &[5.0]);
    let orders = ("inputs_orders", Field::Orders("NC_CK".into()));
    file.node("dense", "FullyConnected", &["x", "w"], &[orders]);
    file.node("y", "Binary", &["dense", "b"], &[("func", "add".into())]);
    let options = ImportOptions::new().uff_operation("Binary", |node| {
        let inputs = [node.input(0)?.value(), node.input(1)?.value()];
        let y = node.graph().op("Sub", inputs);
        Ok(Operand::new(y, DataType::F32, [1, 1]))
    });
    let model = Model::from_bytes(file.to_bytes(), &options)?;
    let outputs = run(&model, &vec![("x".into(), Tensor::new([1, 1], vec![3.0_f32])?)])?;
    assert_eq!(outputs[0].1.as_slice::<f32>()?, [1.0]);
    Ok(())
}

fn a_closures_mistakes_name_the_node() -> Outcome {
    let greedy = ImportOptions::new().uff_operation("Mine", |node| node.input(2));
    let vague = ImportOptions::new().uff_operation("Mine", |node| {
        let x = node.input(0)?.value();
        Ok(Operand::new(x, DataType::F32, ["boxes"]))
    });
    for (options, expected) in [(greedy, "has 2 inputs"), (vague, "size boxes")] {
        let error = Model::from_bytes(with_custom(&[]), &options).unwrap_err().to_string();
        assert!(error.contains("\"mine\"") && error.contains(expected), "{error}");
    }
    Ok(())
}

fn unneeded_custom_operations_are_left_out() -> Outcome {
    let error = Model::from_bytes(with_custom(&[]), &ImportOptions::new()).unwrap_err().to_string();
    assert!(error.contains("\"_Mine\" (\"mine\")"), "{error}");
    let model = Model::from_bytes(with_custom(&[]), &ImportOptions::new().output("abs"))?;
    assert_eq!(model.summary().operations.into_keys().collect::<Vec<_>>(), ["Abs"]);
    Ok(())
}
