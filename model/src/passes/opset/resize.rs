//! `Upsample` and the early forms of `Resize`.

use super::Upgrade;
use crate::{Result, Tensor};

const COORDINATES: &str = "coordinate_transformation_mode";

impl Upgrade<'_, '_> {
    /// `Upsample` and the `Resize` of opset 10 map output pixel `i` to `i / scale`.
    pub(super) fn upsample(&mut self) -> Result<()> {
        if let Some(scales) = self.take("scales")? {
            let scales = self.editor.constant(&self.base, "scales", Tensor::vector(scales.floats));
            self.node.set_input(1, scales);
        }
        let (mut input, mut scales) = (self.input(0)?, self.input(1)?);
        let mode = self.take("mode")?.and_then(|mode| mode.string);
        let nearest = mode.is_none_or(|mode| mode.eq_ignore_ascii_case(b"nearest"));
        self.node.set("mode", if nearest { "nearest" } else { "linear" });
        self.node.set(COORDINATES, "asymmetric");
        if nearest {
            // Opset 10 rounds down along axes that grow, and up along those that shrink.
            let known = self.fact(1).floats();
            let may =
                |test: fn(&f64) -> bool| known.as_ref().is_none_or(|all| all.iter().any(test));
            let shrinks = self.node.op == "Resize" && may(|&scale| scale < 1.0);
            let grows = !shrinks || may(|&scale| scale > 1.0);
            if shrinks && grows {
                let one = self.editor.constant(&self.base, "one", Tensor::scalar(1.0_f32));
                let down = self.editor.op(&self.base, "Min", &[&scales, &one]);
                scales = self.editor.op(&self.base, "Max", &[&scales, &one]);
                let shrink = self.editor.node(&self.base, "Resize", &[&input, "", &down]);
                input = self
                    .editor
                    .add(shrink.with(COORDINATES, "asymmetric").with("nearest_mode", "ceil"));
            }
            self.node.set("nearest_mode", if grows { "floor" } else { "ceil" });
        }
        self.node.inputs = vec![input, String::new(), scales];
        self.rename("Resize")
    }

    pub(super) fn resize_11(&mut self) -> Result<()> {
        // An input that does not apply had to be an empty tensor, and is now left out.
        let crops = self.node.text(COORDINATES) == Some("tf_crop_and_resize");
        let sized = self.node.input(3).is_some() && !self.fact(3).is_empty();
        if !crops {
            self.node.set_input(1, String::new());
        }
        if sized {
            self.node.set_input(2, String::new());
        } else {
            self.node.inputs.truncate(3);
        }
        if self.node.text(COORDINATES) == Some("tf_half_pixel_for_nn") {
            // This mode is gone. It lies half a pixel beyond `half_pixel`, which rounding makes up.
            let rounding = match (self.node.text("mode"), self.node.text("nearest_mode")) {
                (None | Some("nearest"), Some("floor")) => "round_prefer_ceil",
                (None | Some("nearest"), None | Some("round_prefer_floor")) => "ceil",
                _ => return self.refuse("uses tf_half_pixel_for_nn in a way that opset 13 lacks"),
            };
            self.node.set(COORDINATES, "half_pixel");
            self.node.set("nearest_mode", rounding);
        }
        Ok(())
    }
}
