//! SSD's PriorBox, which depends on shapes alone and so becomes a constant.

use super::Tops;
use crate::caffe::blobs::Stored;
use crate::caffe::fault::ensure;
use crate::caffe::text::{Fields, FromField};
use crate::caffe::{Fault, Layer};

/// No detector has nearly as many sizes or aspect ratios for one feature map.
const MAX_LISTED: usize = 256;

/// A `[width, height]` from `name`, or from `stem_w` and `stem_h`.
fn pair<'a, T>(fields: Fields<'a>, name: &str, stem: &str) -> Result<Option<[T; 2]>, Fault>
where
    T: FromField<'a> + Copy + Default + PartialOrd,
{
    let (width, height) = (fields.get(&format!("{stem}_w"))?, fields.get(&format!("{stem}_h"))?);
    let pair = match (fields.get(name)?, width, height) {
        (both, None, None) => both.map(|both: T| [both; 2]),
        (None, Some(width), Some(height)) => Some([width, height]),
        _ => return Err(format!("it takes `{name}`, or both `{stem}_h` and `{stem}_w`").into()),
    };
    ensure!(pair.iter().flatten().all(|&size| size > T::default()), "`{name}` must be positive");
    Ok(pair)
}

fn positive_list(fields: Fields, name: &str) -> Result<Vec<f32>, Fault> {
    let values: Vec<f32> = fields.all(name)?;
    ensure!(values.len() <= MAX_LISTED, "it has more than the limit of {MAX_LISTED} `{name}`");
    ensure!(values.iter().all(|&value| value > 0.0), "each `{name}` must be positive");
    Ok(values)
}

/// The `[width, height]` of each box at one place, in pixels.
fn box_sizes(fields: Fields) -> Result<Vec<[f32; 2]>, Fault> {
    let (min, max) = (positive_list(fields, "min_size")?, positive_list(fields, "max_size")?);
    ensure!(!min.is_empty(), "`min_size` is missing");
    ensure!(max.is_empty() || max.len() == min.len(), "it needs a `max_size` for each `min_size`");
    let flip = fields.or("flip", true)?;
    let mut ratios = vec![1.0_f32];
    for ratio in positive_list(fields, "aspect_ratio")? {
        if ratios.iter().all(|known| (ratio - known).abs() >= 1e-6) {
            ratios.push(ratio);
            ratios.extend(flip.then_some(ratio.recip()));
        }
    }
    let mut sizes = Vec::new();
    for (index, min) in min.into_iter().enumerate() {
        // SSD's code holds both sizes in integers, and its models were trained that way.
        let min = min.trunc();
        sizes.push([min; 2]);
        sizes.extend(max.get(index).map(|max| [(min * max.trunc()).sqrt(); 2]));
        sizes.extend(ratios[1..].iter().map(|ratio| [min * ratio.sqrt(), min / ratio.sqrt()]));
    }
    Ok(sizes)
}

/// Gives `1 x 2 x 4P`: the corners of each box, then the variances of each.
pub(super) fn prior_box(layer: &mut Layer) -> Tops {
    let ([map, image], fields) = (layer.exactly()?, layer.fields("prior_box_param")?);
    let ([_, _, rows, columns], [_, _, height, width]) = (map.image()?, image.image()?);
    let extent =
        pair(fields, "img_size", "img")?.unwrap_or([width, height]).map(|size| size as f32);
    let step = [extent[0] / columns as f32, extent[1] / rows as f32];
    let step = pair(fields, "step", "step")?.unwrap_or(step);
    let (offset, clip) = (fields.or("offset", 0.5_f32)?, fields.or("clip", false)?);
    let variance = match positive_list(fields, "variance")?[..] {
        [] => [0.1; 4],
        [all] => [all; 4],
        [a, b, c, d] => [a, b, c, d],
        _ => return Err("it takes one `variance` or four".into()),
    };
    let sizes = box_sizes(fields)?;
    let length = layer.spend(&[2, rows, columns, sizes.len(), 4])? / 2;

    let corners = (0..length).map(|index| {
        let (place, size) = (index / 4 / sizes.len(), sizes[index / 4 % sizes.len()]);
        let (axis, side) = (index % 2, if index % 4 < 2 { -0.5 } else { 0.5 });
        let centre = ([place % columns, place / columns][axis] as f32 + offset) * step[axis];
        let corner = (centre + side * size[axis]) / extent[axis];
        if clip { corner.clamp(0.0, 1.0) } else { corner }
    });
    let variances = (0..length).map(|index| variance[index % 4]);
    Ok(vec![layer.known(Stored::new(&[1, 2, length], corners.chain(variances)))])
}
