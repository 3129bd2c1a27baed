//! The Interp layer of DeepLab and PSPNet: bilinear, with the corner pixels aligned.

use super::Tops;
use super::ops::signed;
use crate::caffe::Layer;
use crate::caffe::fault::ensure;

pub(super) fn interp(layer: &mut Layer) -> Tops {
    let (x, fields) = (layer.first()?, layer.fields("interp_param")?);
    let [batch, channels, height, width] = x.image()?;
    let (before, after): (i64, i64) = (fields.or("pad_beg", 0)?, fields.or("pad_end", 0)?);
    ensure!(
        before <= 0 && after <= 0,
        "`pad_beg` and `pad_end` can only crop, so must be 0 or less"
    );
    let (before, after) = (before.unsigned_abs() as usize, after.unsigned_abs() as usize);
    ensure!(before + after < height.min(width), "`pad_beg` and `pad_end` leave nothing of {x}");
    let ranges = [(2, before..height - after), (3, before..width - after)];
    let x = layer.prepare(|layer| layer.slice(x, &ranges));

    let shrink = fields.positive("shrink_factor", Some(1))?;
    let zoom = fields.positive("zoom_factor", Some(1))?;
    let factors = ["shrink_factor", "zoom_factor"].iter().filter(|name| fields.has(name)).count();
    // The order of these cases is the fork's own: one factor comes before a size, and two after.
    let size = match (layer.bottoms, fields.get("height")?.zip(fields.get("width")?)) {
        ([_, reference], _) => reference.image().map(|[_, _, height, width]| [height, width])?,
        ([_], Some((height, width))) if factors != 1 => [height, width],
        ([_], _) if factors > 0 => [2, 3].map(|axis| (x.shape[axis] - 1) / shrink * zoom + 1),
        _ => return Err("it needs a factor, a `height` and a `width`, or a second bottom".into()),
    };
    if size == x.shape[2..] {
        return Ok(vec![x]);
    }

    // The first two sizes are read from the tensor, so that the batch can become dynamic.
    let sizes = layer.prepare(|layer| {
        let graph = &mut *layer.graph;
        let inputs = [graph.op("Shape", [x.value]), graph.ints(&[0]), graph.ints(&[2])];
        let parts = [graph.op("Slice", inputs), graph.ints(&signed(&size))];
        graph.concat(parts, 0)
    });
    let node = (layer.graph.node("Resize", [Some(x.value), None, None, Some(sizes)]))
        .attribute("mode", "linear")
        .attribute("coordinate_transformation_mode", "align_corners");
    Ok(vec![x.reshaped(node.add(), [batch, channels, size[0], size[1]])])
}
