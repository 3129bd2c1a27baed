//! Telling a detector's family, and the role of each of its tensors.

use nvinfer_model::suppression::Origin;
use nvinfer_model::{Dim, TensorInfo};

use super::Family;
use super::boxes::layout::yolo_grid;
use super::description::Description;
use crate::error::{Result, invalid};
use crate::vision::network::{Constant, Ports, find, names, refuse};

/// The last axes of a tensor, if they are fixed.
fn last_axes<const N: usize>(tensor: &TensorInfo) -> Option<[usize; N]> {
    let axes: Option<Vec<usize>> =
        tensor.shape()?.last_chunk::<N>()?.iter().map(Dim::fixed).collect();
    axes?.try_into().ok()
}

fn rank(tensor: &TensorInfo) -> Option<usize> {
    tensor.shape().map(<[Dim]>::len)
}

fn listed(tensors: &[TensorInfo]) -> String {
    Vec::from_iter(tensors.iter().map(ToString::to_string)).join("; ")
}

fn ambiguous<T>(file: &Description, readings: &[Family]) -> Result<T> {
    let readings = Vec::from_iter(readings.iter().map(|family| family.name())).join(" or ");
    invalid(
        "family",
        format!("the file does not tell if its outputs ({}) are {readings}", listed(&file.outputs)),
    )
}

/// The family of a file whose picture goes to `image`.
pub(super) fn family(file: &Description, image: &TensorInfo) -> Result<Family> {
    use Family::*;
    if let Some(suppression) = &file.suppression {
        return Ok(match suppression.origin {
            Origin::Caffe => CaffeSsd,
            Origin::Uff => UffSsd,
            Origin::YoloCentres | Origin::YoloCorners => Yolo,
        });
    }
    let has_names = !file.properties["names"].is_null();
    if let Some(task) = file.properties["task"].as_str().filter(|_| has_names) {
        return ultralytics(file, task);
    }
    let has = |names: &[&str]| file.has_outputs(names);
    let axes = |name: &str| last_axes(find(&file.outputs, name).ok()?);
    Ok(match () {
        _ if has(&["cmap", "paf"]) => TrtPose,
        _ if has(&["net_output"]) => OpenPose,
        _ if has(&["coverage", "bboxes"]) => DetectNet,
        _ if has(&["output_cov/Sigmoid", "output_bbox/BiasAdd"]) => DetectNetV2,
        _ if has(&["NMS"]) || has(&["Postprocessor"]) => UffSsd,
        _ if has(&["detection_out"]) => CaffeSsd,
        _ if has(&["labels", "boxes", "scores"]) && file.inputs.len() == 2 => RtDetr,
        _ if has(&["dets", "labels"]) && axes("dets").is_some_and(|[_, width]| width == 4) => {
            RfDetr
        }
        _ if has(&["pred_boxes"]) => match axes("logits").or(axes("pred_logits")) {
            // These are the two heads for COCO. With other classes, only the training tells.
            Some([100, 92]) => Detr,
            Some([300, 80]) => RtDetr,
            _ => return ambiguous(file, &[Detr, RtDetr, RfDetr]),
        },
        _ if has(&["scores", "boxes"]) && file.outputs.len() == 2 => match image.name() {
            _ if file.has_operation("Exp") == Some(false) => {
                return refuse(
                    "its boxes are offsets from priors that the file lacks; export it with their decoding",
                );
            }
            "input_0" => JetsonSsd,
            _ => Ssd,
        },
        _ => return by_shape(file, image, has_names && !file.properties["stride"].is_null()),
    })
}

fn ultralytics(file: &Description, task: &str) -> Result<Family> {
    match task {
        "detect" | "pose" | "segment" => {}
        "classify" => return refuse("it is a classifier, by its metadata"),
        _ => return refuse(format!("its task is {task:?}, which needs a decoder of your own")),
    }
    let [head, description] = ["head", "description"].map(|key| file.properties[key].as_str());
    // The rest of a description is the path of the user's data.
    let name = head.or(description.and_then(|text| text.split(" trained on").next()));
    let name = name.unwrap_or_default().to_lowercase().replace('-', "");
    let is_a_yolo = head.is_some() || name.contains("yolo");
    let output = file.outputs.iter().find(|output| rank(output) == Some(3));
    // A row for each box is 6 wide, or has keypoints or a mask's coefficients after that.
    let points = file.pair("kpt_shape").map_or(0, |[count, values]| count * values);
    let more = if task == "segment" { 32 } else { points };
    let channels = 4 + file.labels().len() + more;
    let has_columns = output.and_then(TensorInfo::shape).is_some_and(|shape| {
        shape[1].fixed() == Some(channels)
            && shape[2].fixed().is_none_or(|it| it != 6 && it != channels)
    });
    Ok(match output.and_then(last_axes) {
        _ if name.contains("rtdetr") => Family::UltralyticsRtDetr,
        // RT-DETR's attention samples a grid, but so does an upsampler that some add to a YOLO.
        _ if head.is_none() && !has_columns && file.has_operation("GridSample") == Some(true) => {
            if is_a_yolo {
                return ambiguous(file, &[Family::YoloEndToEnd, Family::UltralyticsRtDetr]);
            }
            Family::UltralyticsRtDetr
        }
        _ if file.properties["end2end"] == true || file.properties["args"]["nms"] == true => {
            Family::YoloEndToEnd
        }
        Some([rows, width]) if width == 6 + more && rows != channels => {
            if !is_a_yolo && file.has_operation("GridSample").is_none() {
                return ambiguous(file, &[Family::YoloEndToEnd, Family::UltralyticsRtDetr]);
            }
            Family::YoloEndToEnd
        }
        _ => Family::Yolo,
    })
}

/// For a file whose tensors' names identify no family.
fn by_shape(file: &Description, image: &TensorInfo, has_yolov5_metadata: bool) -> Result<Family> {
    use Family::*;
    let output = file.outputs.iter().find(|output| rank(output) == Some(3));
    let size = last_axes(image).map(|[height, width]| [width, height]);
    let is_grid = |count: usize| size.is_some_and(|size| yolo_grid(size, count).is_some());
    match output.and_then(last_axes) {
        Some([rows, (6..)]) if rows % 3 == 0 && is_grid(rows / 3) => Ok(YoloV5),
        Some([rows, (6..)]) if is_grid(rows) && output.is_some_and(|it| it.name() == "output") => {
            match file.has_operation("Exp") {
                Some(has_exp) => Ok(if has_exp { YoloxDecoded } else { Yolox }),
                None => ambiguous(file, &[Yolox, YoloxDecoded]),
            }
        }
        Some([rows, (6..)]) if is_grid(rows) => ambiguous(file, &[Yolox, YoloxDecoded, YoloV5]),
        Some([56, columns]) if is_grid(columns) && file.outputs.len() == 1 => {
            ambiguous(file, &[Yolo, YoloPose])
        }
        Some([(5..), columns]) if is_grid(columns) => Ok(Yolo),
        Some([_, 6]) => ambiguous(file, &[YoloEndToEnd, UltralyticsRtDetr]),
        None if has_yolov5_metadata => Ok(YoloV5),
        _ => invalid(
            "family",
            format!(
                "no family is known for the outputs {}; is it a detector?",
                listed(&file.outputs)
            ),
        ),
    }
}

/// The input that takes the picture, and what the others hold.
pub(super) fn inputs(file: &Description) -> Result<(&TensorInfo, Vec<(String, Constant)>)> {
    let constant = |input: &TensorInfo| match input.name() {
        "orig_target_sizes" => Some((input.name().to_owned(), Constant::Size)),
        "pixel_mask" => Some((input.name().to_owned(), Constant::Ones)),
        _ => None,
    };
    match Vec::from_iter(file.inputs.iter().filter(|input| constant(input).is_none()))[..] {
        [image] => Ok((image, file.inputs.iter().filter_map(constant).collect())),
        _ => refuse(format!(
            "it must have one input for pictures, and has {:?}",
            names(&file.inputs)
        )),
    }
}

/// The tensors that `family` reads. The outputs are `named`, or else have their usual names.
pub(super) fn ports(file: &Description, family: Family, named: &[&str]) -> Result<Ports> {
    use Family::*;
    let recorded = file.suppression.as_ref().map(|it| [&*it.scores, &*it.boxes]);
    let of_rank =
        |wanted| file.outputs.iter().find(|it| rank(it) == Some(wanted)).map(TensorInfo::name);
    let only = Vec::from_iter(
        file.outputs.iter().map(TensorInfo::name).filter(|_| file.outputs.len() == 1),
    );
    let yolo = Vec::from_iter([of_rank(3), of_rank(4)].into_iter().map_while(|name| name));
    let usual: &[&[&str]] = match family {
        YoloV5 | Yolo | YoloPose | YoloEndToEnd => &[&yolo, &only],
        Yolox | YoloxDecoded | UltralyticsRtDetr => &[&only],
        Detr | RfDetr | RtDetr => &[
            &["scores", "boxes", "labels"],
            &["logits", "pred_boxes"],
            &["pred_logits", "pred_boxes"],
            &["labels", "dets"],
        ],
        Ssd | JetsonSsd => &[&["scores", "boxes"]],
        CaffeSsd | UffSsd => &[&recorded.unwrap_or_default(), &["NMS"], &["Postprocessor"], &only],
        DetectNet | DetectNetV2 => {
            &[&["coverage", "bboxes"], &["output_cov/Sigmoid", "output_bbox/BiasAdd"]]
        }
        TrtPose => &[&["cmap", "paf"]],
        OpenPose => &[&["net_output"], &only],
    };
    named.iter().try_for_each(|name| find(&file.outputs, name).map(drop))?;
    let mut choices = [named].into_iter().chain(usual.iter().copied());
    let Some(outputs) = choices.find(|names| !names.is_empty() && file.has_outputs(names)) else {
        let known = names(&file.outputs);
        return invalid(
            "outputs",
            format!("the names {known:?} do not tell which ones {family} reads"),
        );
    };
    let (image, constants) = inputs(file)?;
    let outputs = outputs.iter().map(|&name| name.to_owned()).collect();
    Ok(Ports { image: image.name().to_owned(), constants, outputs })
}
