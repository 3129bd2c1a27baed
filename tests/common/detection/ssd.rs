//! Small SSDs in the forms that Caffe and TensorFlow's converter give them.

use nvinfer::{ImportOptions, Model};
use nvinfer_testkit::uff::{DT_FLOAT32, Field, File};

/// With made-up weights: 4x4 places with 4 boxes each, and 3 classes. Only 8 of a class enter its NMS.
pub fn caffe() -> Model {
    let head = |name: &str, outputs: usize| {
        format!(
            r#"layer {{ name: "{name}" type: "Convolution" bottom: "data" top: "{name}"
                convolution_param {{ num_output: {outputs} kernel_size: 8 stride: 8 }} }}
            layer {{ name: "{name}_last" type: "Permute" bottom: "{name}" top: "{name}_last"
                permute_param {{ order: [0, 2, 3, 1] }} }}
            layer {{ name: "{name}_flat" type: "Flatten" bottom: "{name}_last" top: "{name}_flat" }}"#
        )
    };
    let text = format!(
        r#"input: "data" input_shape {{ dim: [1, 3, 32, 32] }} {} {}
        layer {{ name: "scores" type: "Sigmoid" bottom: "conf_flat" top: "scores" }}
        layer {{ name: "priors" type: "PriorBox" bottom: "loc" bottom: "data" top: "priors"
            prior_box_param {{ min_size: 12 max_size: 20 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] }} }}
        layer {{ name: "detection_out" type: "DetectionOutput" top: "detection_out"
            bottom: "loc_flat" bottom: "scores" bottom: "priors"
            detection_output_param {{ num_classes: 3 code_type: CENTER_SIZE keep_top_k: 14
                confidence_threshold: 0.3 nms_param {{ nms_threshold: 0.2 top_k: 8 }} }} }}"#,
        head("loc", 16),
        head("conf", 12)
    );
    Model::from_bytes(text.into_bytes(), &ImportOptions::new().random_weights(1)).unwrap()
}

/// Grids of 2x2 with 3 boxes and of 1x1 with 4, and 3 classes. Its heads give `offsets` and `logits`,
/// which are by cell and then by box, whatever the picture.
pub fn uff(offsets: &[f32; 16 * 4], logits: &[f32; 16 * 3]) -> Model {
    let mut file = File::default();
    file.input("Input", &[1, 3, 8, 8]);
    for (head, width, values) in [("loc", 4, &offsets[..]), ("conf", 3, &logits[..])] {
        let (fine, coarse) = values.split_at(12 * width);
        for (layer, (side, boxes, values)) in [(2, 3, fine), (1, 4, coarse)].into_iter().enumerate()
        {
            let name = |part: &str| format!("{head}{layer}/{part}");
            let (kernel, channels) = (8 / side, boxes * width);
            let window = [
                ("strides", Field::sizes(&[kernel; 2])),
                ("inputs_orders", Field::Orders("N+C_+CK".into())),
            ];
            file.floats(
                &name("zeros"),
                &[kernel, kernel, 3, channels],
                &vec![0.0; kernel * kernel * 3 * channels],
            )
            .node(&name("conv"), "Conv", &["Input", &name("zeros")], &window)
            .floats(&name("values"), &[1, side, side, channels], values)
            .node(
                &name("sum"),
                "Binary",
                &[&name("conv"), &name("values")],
                &[("func", "add".into())],
            )
            .ints(&name("shape"), &[3], &[-1, (side * side * boxes) as i32, width as i32])
            .node(&name("rows"), "Reshape", &[&name("sum"), &name("shape")], &[]);
        }
        let parts = [0, 1].map(|layer| format!("{head}{layer}/rows"));
        file.node(
            head,
            "_FlattenConcat_TRT",
            &[&parts[0], &parts[1]],
            &[("dtype", Field::DataType(DT_FLOAT32))],
        );
    }
    let anchors = [
        ("aspectRatios_u_flist", Field::Floats(vec![1.0, 4.0, 0.25])),
        ("featureMapShapes_u_ilist", Field::Ints(vec![2, 1])),
        ("minSize_u_float", Field::Float(0.2)),
        ("maxSize_u_float", Field::Float(0.64)),
        ("numLayers_u_int", Field::Int(2)),
        ("variance_u_flist", Field::Floats(vec![0.1, 0.1, 0.2, 0.2])),
    ];
    let nms = [
        ("backgroundLabelId_u_int", Field::Int(0)),
        ("confSigmoid_u_int", Field::Int(1)),
        ("confidenceThreshold_u_float", Field::Float(0.3)),
        ("inputOrder_u_ilist", Field::Ints(vec![0, 2, 1])),
        ("keepTopK_u_int", Field::Int(100)),
        ("nmsThreshold_u_float", Field::Float(0.6)),
        ("numClasses_u_int", Field::Int(3)),
        ("topK_u_int", Field::Int(100)),
    ];
    // Real files name inputs of the anchors that they do not hold.
    file.node("anchors", "_GridAnchor_TRT", &["strided_slice_6"], &anchors)
        .node("priors", "Concat", &["anchors"], &[("axis", Field::Int(2))])
        .node("Squeeze", "Squeeze", &["loc"], &[("axes", Field::Ints(vec![2]))])
        .node("NMS", "_NMS_TRT", &["Squeeze", "priors", "conf"], &nms)
        .output("NMS");
    Model::from_bytes(file.to_bytes(), &ImportOptions::new()).unwrap()
}

/// Anchor 4 is the wide one of the top right cell, and is moved and stretched. Anchor 15 is the extra
/// one of the last layer, and also scores as background.
pub fn planted_uff() -> (Model, Vec<nvinfer::vision::Object>) {
    let (mut offsets, mut logits) = ([0.0; 64], [-9.0; 48]);
    offsets[16..20].copy_from_slice(&[5.0, -2.5, 5.0 * 2_f32.ln(), 0.0]);
    (logits[4 * 3 + 2], logits[15 * 3 + 1], logits[15 * 3]) = (4_f32.ln(), 0.0, 5.0);
    let expected = [(1, 0.5, [12.8, 6.4, 115.2, 57.6]), (2, 0.8, [57.6, 12.8, 108.8, 25.6])];
    (
        uff(&offsets, &logits),
        expected
            .map(|(class, score, bounds)| nvinfer::vision::Object::new(class, score, bounds))
            .into(),
    )
}
