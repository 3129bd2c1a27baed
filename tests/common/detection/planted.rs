//! For each family, a network whose outputs say in its own way that there is an object at `BOX`.

use nvinfer::vision::{Family, Image, Keypoint, Object, PixelFormat};
use nvinfer::{DataType, Dim, GraphBuilder, Model, Tensor};

use super::{SIDE, columns, planting, planting_with, rows};

/// Twice as wide as the input.
pub const FRAME: [usize; 2] = [128, 64];
pub const BOX: [f32; 4] = [20.0, 10.0, 60.0, 50.0];

/// `BOX` in a letterbox, and as shares of the frame. Each is corners, and then a centre and a size.
const BOXED: [[f32; 4]; 2] = [[10.0, 21.0, 30.0, 41.0], [20.0, 31.0, 20.0, 20.0]];
const SHARES: [[f32; 4]; 2] =
    [[0.15625, 0.15625, 0.46875, 0.78125], [0.3125, 0.46875, 0.3125, 0.625]];
/// A box that overlaps the one in the letterbox by 0.82.
const DOUBLE: [f32; 4] = [22.0, 31.0, 20.0, 20.0];
const NAMES: (&str, &str) = ("names", r#"{0: 'cat', 1: "the dog's", 2: 'ünïcorn'}"#);

pub fn frame() -> Image {
    Image::new(FRAME, PixelFormat::Rgb).unwrap()
}

pub struct Case {
    pub name: &'static str,
    pub family: Family,
    pub model: Model,
    pub expected: Vec<Object>,
}

fn join(parts: &[&[f32]]) -> Vec<f32> {
    parts.concat()
}

fn at_box(class: usize, confidence: f32) -> Object {
    Object::new(class, confidence, BOX)
}

fn with_points(mut object: Object, points: &[[f32; 3]]) -> Object {
    object.keypoints =
        points.iter().map(|&[x, y, confidence]| Keypoint { x, y, confidence }).collect();
    object
}

/// Three classes: a weaker double of the box is dropped, but not one of another class.
pub fn yolo_output() -> Tensor {
    let planted = [
        (3, join(&[&DOUBLE, &[0.0, 0.6]])),
        (70, join(&[&BOXED[1], &[0.3, 0.8]])),
        (71, join(&[&BOXED[1], &[0.0, 0.0, 0.5]])),
        (83, join(&[&[50.0, 30.0, 8.0, 8.0], &[0.25]])),
    ];
    columns(&[7, 84], &planted.each_ref().map(|(at, row)| (*at, &**row)))
}

pub fn yolo() -> Model {
    planting("images", &[("output0", yolo_output())], &[("task", "detect"), NAMES])
}

/// The first plane is above 0 left of the input's column 20, and the second is nowhere.
pub fn yolo_seg() -> Model {
    let planted = [
        join(&[&BOXED[1], &[0.9, 0.0, 0.0, 1.0, 0.0]]),
        join(&[&BOXED[1], &[0.0, 0.8, 0.0, 0.0, 1.0]]),
    ];
    let planes = (0..2 * 16 * 16).map(|at| if at < 256 && at % 16 < 5 { 1.0_f32 } else { -1.0 });
    let outputs = [
        ("output0", columns(&[9, 84], &[(5, &planted[0]), (6, &planted[1])])),
        ("output1", Tensor::new([2, 16, 16], planes.collect()).unwrap()),
    ];
    planting("images", &outputs, &[("task", "segment"), NAMES])
}

fn yolos() -> Vec<Case> {
    let case = |name, family, model, expected| Case { name, family, model, expected };
    let v5 = [
        join(&[&BOXED[1], &[0.9, 0.1, 0.8]]),
        join(&[&DOUBLE, &[0.5, 0.0, 0.9]]),
        join(&[&DOUBLE, &[0.2, 1.0]]),
    ];
    let v5 = rows([252, 7], 0.0, &[(200, &v5[0]), (7, &v5[1]), (8, &v5[2])]);
    // The second point is in the letterbox's bar, and beyond its right edge.
    let (points, placed) =
        ([12.0, 24.0, 0.9, 70.0, 3.0, 0.1], [[24.0, 16.0, 0.9], [128.0, 0.0, 0.1]]);
    let pose = [
        ("task", "pose"),
        ("names", "{0: 'person'}"),
        ("kpt_shape", "[2, 3]"),
        ("end2end", "True"),
    ];
    let last = |extra: &[f32]| {
        let row = |score, class| join(&[&BOXED[0], &[score, class], extra]);
        rows(
            [300, 6 + extra.len()],
            0.0,
            &[(0, &row(0.9, 0.0)), (1, &row(0.7, 0.0)), (2, &row(0.2, 0.0))],
        )
    };
    // Cell 2, 1 of the level with a stride of 16. The picture is in the top left corner.
    let raw = join(&[&[-0.75, -0.0625, 1.25_f32.ln(), 1.25_f32.ln()], &[0.5, 0.0, 0.8]]);
    let decoded = [20.0, 15.0, 20.0, 20.0, 0.5, 0.0, 0.8];
    let both = || vec![at_box(1, 0.8), at_box(2, 0.5)];
    vec![
        case(
            "yolov5",
            Family::YoloV5,
            planting("images", &[("output0", v5)], &[]),
            vec![at_box(1, 0.72)],
        ),
        case("yolo", Family::Yolo, yolo(), both()),
        case(
            "yolo_without_metadata",
            Family::Yolo,
            planting("x", &[("y", yolo_output())], &[]),
            both(),
        ),
        case(
            "yolo_pose",
            Family::Yolo,
            planting(
                "images",
                &[("output0", columns(&[11, 84], &[(9, &join(&[&BOXED[1], &[0.9], &points]))]))],
                &pose[..3],
            ),
            vec![with_points(at_box(0, 0.9), &placed)],
        ),
        case(
            "yolov10",
            Family::YoloEndToEnd,
            planting("images", &[("output0", last(&[]))], &[("task", "detect"), NAMES]),
            vec![at_box(0, 0.9), at_box(0, 0.7)],
        ),
        case(
            "yolo26_pose",
            Family::YoloEndToEnd,
            planting("images", &[("output0", last(&points))], &pose),
            [0.9, 0.7].map(|score| with_points(at_box(0, score), &placed)).into(),
        ),
        case("yolo_with_nms", Family::Yolo, with_nms(), vec![at_box(1, 0.8)]),
        case(
            "yolox",
            Family::Yolox,
            planting("images", &[("output", rows([84, 7], 0.0, &[(70, &raw)]))], &[]),
            vec![at_box(1, 0.4)],
        ),
        case(
            "yolox_decoded",
            Family::YoloxDecoded,
            planting_with(
                "images",
                &[("output", rows([84, 7], 0.0, &[(70, &decoded)]))],
                &[],
                "Exp",
            ),
            vec![at_box(1, 0.4)],
        ),
    ]
}

/// A head as Ultralytics exports it with `nms=True`, here with `conf=0.4` and `agnostic_nms`.
fn with_nms() -> Model {
    let ln = |score: f32| (score / (1.0 - score)).ln();
    let mut logits = vec![-9.0; 3 * 84];
    (logits[84 + 70], logits[2 * 84 + 71], logits[5]) = (ln(0.8), ln(0.5), ln(0.3));
    let reaches = [[1.25, 1.25].as_slice(); 2];
    let parts = [
        ("anchors", columns(&[2, 84], &[(70, &[2.5, 3.875]), (71, &[2.5, 3.875])])),
        ("reaches", columns(&[2, 84], &[(70, reaches[0]), (71, reaches[1])])),
        ("logits", Tensor::new([3, 84], logits).unwrap()),
    ];
    let mut graph = GraphBuilder::new();
    let [anchors, reaches, logits] = parts.each_ref().map(|(name, part)| {
        graph.input(name, DataType::F32, [Dim::from("n"), part.shape()[0].into(), 84.into()])
    });
    let corners = ["Sub", "Add"].map(|operation| graph.op(operation, [anchors, reaches]));
    let (corners, [stride, least, overlap]) =
        (graph.concat(corners, 1), [8.0, 0.4, 0.7].map(|it| graph.scalar(it)));
    let (boxes, scores) = (graph.op("Mul", [corners, stride]), graph.op("Sigmoid", [logits]));
    let head = graph.concat([boxes, scores], 1);
    let table = graph.transpose(head, &[0, 2, 1]);
    let passes = graph.op("Greater", [table, least]);
    let chosen = graph.op("NonZero", [passes]);
    let kept = graph.op("NonMaxSuppression", [table, scores, chosen, overlap]);
    let kept = graph.node("Cast", [kept]).attribute("to", DataType::F32).add();
    graph.declare(kept, DataType::F32, [1, 300, 6]);
    graph.output("output0", kept);
    let properties = [("task", "detect"), NAMES, ("args", "{'nms': True, 'opset': None}")];
    planting("images", &parts, &properties).then(&graph.finish().unwrap()).unwrap()
}

/// RT-DETR as its makers export it, which scales the boxes by an input.
fn rt_detr_with_sizes() -> Model {
    let planted = [
        ("labels", Tensor::vector(vec![7_i64, 2, 1])),
        ("shares", rows([3, 4], 0.0, &[(1, &SHARES[0])])),
        ("scores", Tensor::vector(vec![0.1_f32, 0.8, 0.5])),
    ];
    let mut graph = GraphBuilder::new();
    let shares = graph.input("shares", DataType::F32, [Dim::from("n"), 3.into(), 4.into()]);
    let sizes = graph.input("orig_target_sizes", DataType::I64, [Dim::from("n"), 2.into()]);
    let sizes = graph.node("Cast", [sizes]).attribute("to", DataType::F32).add();
    let sizes = graph.concat([sizes, sizes], 1);
    let sizes = graph.reshape(sizes, &[-1, 1, 4]);
    let boxes = graph.op("Mul", [shares, sizes]);
    graph.output("boxes", boxes);
    planting("images", &planted, &[]).then(&graph.finish().unwrap()).unwrap()
}

fn detrs() -> Vec<Case> {
    let case = |name, family, model, expected| Case { name, family, model, expected };
    let boxes = |count| rows([count, 4], 0.0, &[(4, &SHARES[1])]);
    // Class 1 takes 0.95 of the softmax. In the next row, "no object" does.
    let mut nothing = [-30.0; 92];
    (nothing[3], nothing[91]) = (0.0, 19_f32.ln());
    let detr = rows([100, 92], -30.0, &[(4, &[0.0, 19_f32.ln()]), (5, &nothing)]);
    let logits = |classes| rows([300, classes], -9.0, &[(4, &[-9.0, 4_f32.ln(), 3_f32.ln()])]);
    let both = || vec![at_box(1, 0.8), at_box(2, 0.75)];
    let ultralytics = |row: &[f32]| {
        let output = rows([300, 4 + row.len()], 0.0, &[(9, &join(&[&SHARES[1], row]))]);
        planting(
            "images",
            &[("output0", output)],
            &[("task", "detect"), NAMES, ("head", "RTDETRDecoder")],
        )
    };
    let mut two_classes = ultralytics(&[0.3, 0.6]);
    two_classes.set_property("names", "['cat', 'dog']");
    two_classes.set_property("version", "8.3.253");
    vec![
        case(
            "detr",
            Family::Detr,
            planting("pixel_values", &[("logits", detr), ("pred_boxes", boxes(100))], &[]),
            vec![at_box(1, 0.95)],
        ),
        case(
            "rt_detr_head",
            Family::RtDetr,
            planting("x", &[("logits", logits(80)), ("pred_boxes", boxes(300))], &[]),
            both(),
        ),
        case("rt_detr", Family::RtDetr, rt_detr_with_sizes(), vec![at_box(2, 0.8)]),
        case(
            "rf_detr",
            Family::RfDetr,
            planting("input", &[("dets", boxes(300)), ("labels", logits(91))], &[]),
            both(),
        ),
        case(
            "ultralytics_rt_detr",
            Family::UltralyticsRtDetr,
            ultralytics(&[0.6, 2.0]),
            vec![at_box(2, 0.6)],
        ),
        case(
            "older_ultralytics_rt_detr",
            Family::UltralyticsRtDetr,
            ultralytics(&[0.3, 0.0, 0.6]),
            vec![at_box(2, 0.6)],
        ),
        case(
            "older_rt_detr_of_two_classes",
            Family::UltralyticsRtDetr,
            two_classes,
            vec![at_box(1, 0.6)],
        ),
    ]
}

fn jetsons() -> Vec<Case> {
    let case = |name, family, model, expected| Case { name, family, model, expected };
    // The second box is 4 pixels wider, and the third is the whole frame and more.
    let ssd = [
        (
            "scores",
            rows(
                [5, 3],
                0.0,
                &[(0, &[0.4, 0.6]), (1, &[0.1, 0.9]), (2, &[0.5, 0.0, 0.5]), (3, &[1.0])],
            ),
        ),
        (
            "boxes",
            rows(
                [5, 4],
                0.0,
                &[
                    (0, &[0.15625, 0.15625, 0.5, 0.78125]),
                    (1, &SHARES[0]),
                    (2, &[-0.1, -0.1, 1.1, 1.1]),
                ],
            ),
        ),
    ];
    let clustered = vec![
        Object::new(2, 0.5, [0.0, 0.0, 127.0, 63.0]),
        Object::new(1, 0.9, [20.0, 10.0, 64.0, 50.0]),
    ];
    // Cell 5 has its corner at 16, 16, and cell 6 at 32, 16. The second's box only touches the first's.
    let coverage = columns(&[2, 4, 4], &[(5, &[0.0, 0.5]), (6, &[0.0, 0.9])]);
    let corners =
        columns(&[4, 4, 4], &[(5, &[-6.0, -6.0, 4.0, 34.0]), (6, &[-12.0, 0.0, -2.0, 9.0])]);
    let reaches = [0.0, 0.0, 0.0, 0.0, 6.5, 6.5, 13.5, 33.5].map(|pixels| pixels / 35.0);
    let v2 = [
        ("output_cov/Sigmoid", columns(&[2, 4, 4], &[(5, &[0.0, 0.7])])),
        ("output_bbox/BiasAdd", columns(&[8, 4, 4], &[(5, &reaches)])),
    ];
    vec![
        case("ssd", Family::Ssd, planting_with("input", &ssd, &[], "Exp"), vec![at_box(1, 0.9)]),
        case(
            "jetson_ssd",
            Family::JetsonSsd,
            planting_with("input_0", &ssd, &[], "Exp"),
            clustered,
        ),
        case(
            "detectnet",
            Family::DetectNet,
            planting("data", &[("coverage", coverage), ("bboxes", corners)], &[]),
            vec![at_box(1, 0.5)],
        ),
        case(
            "detectnet_v2",
            Family::DetectNetV2,
            planting("input_1", &v2, &[]),
            vec![at_box(1, 0.7)],
        ),
        case(
            "ssd_after_nvidias_plugin",
            Family::UffSsd,
            planting(
                "Input",
                &[(
                    "NMS",
                    rows(
                        [100, 7],
                        0.0,
                        &[(0, &join(&[&[0.0, 17.0, 0.8], &SHARES[0]])), (1, &[0.0, -1.0])],
                    ),
                )],
                &[],
            ),
            vec![at_box(17, 0.8)],
        ),
    ]
}

/// Two bodies, of which only the fields tell which left shoulder has which left elbow, and a lone nose.
fn trt_pose() -> Case {
    let (mut heat, mut fields) = (vec![0.0_f32; 18 * 256], vec![0.0_f32; 42 * 256]);
    for (part, x, y, score) in
        [(5, 3, 3, 0.9), (5, 3, 11, 0.5), (7, 12, 3, 0.7), (7, 12, 11, 0.3), (0, 8, 8, 1.0)]
    {
        heat[part * 256 + y * 16 + x] = score;
    }
    // That is link 5, whose x is channel 11.
    [3, 11].into_iter().for_each(|y| fields[11 * 256 + y * 16..][..16].fill(1.0));
    let outputs = [
        ("cmap", Tensor::new([18, 16, 16], heat).unwrap()),
        ("paf", Tensor::new([42, 16, 16], fields).unwrap()),
    ];
    let body = |y: f32, shoulder: f32, elbow: f32| {
        let mut points = [[0.0; 3]; 18];
        (points[5], points[7]) = ([28.0, y, shoulder], [100.0, y, elbow]);
        with_points(Object::new(0, (shoulder + elbow) / 2.0, [28.0, y, 100.0, y]), &points)
    };
    let expected = vec![body(14.0, 0.9, 0.7), body(46.0, 0.5, 0.3)];
    Case {
        name: "trt_pose",
        family: Family::TrtPose,
        model: planting("input", &outputs, &[]),
        expected,
    }
}

/// BODY_25's neck, mid hip and right hip, on maps as large as the input.
fn openpose() -> Case {
    let mut maps = vec![0.0_f32; 78 * SIDE * SIDE];
    let mut points = [[0.0; 3]; 25];
    for (part, x, y) in [(1, 10, 5), (8, 10, 25), (9, 30, 25)] {
        maps[(part * SIDE + y) * SIDE + x] = 0.8;
        points[part] = [2.0 * x as f32 + 1.0, 2.0 * y as f32 + 1.0, 0.8];
    }
    // Down from the neck, and then to the right.
    [1, 6]
        .into_iter()
        .for_each(|channel| maps[(26 + channel) * SIDE * SIDE..][..SIDE * SIDE].fill(1.0));
    let model =
        planting("image", &[("net_output", Tensor::new([78, SIDE, SIDE], maps).unwrap())], &[]);
    let expected = vec![with_points(Object::new(0, 0.8, [21.0, 11.0, 61.0, 51.0]), &points)];
    Case { name: "openpose_body_25", family: Family::OpenPose, model, expected }
}

pub fn all() -> Vec<Case> {
    [yolos(), detrs(), jetsons(), vec![trt_pose(), openpose()]].into_iter().flatten().collect()
}
