//! The forms that ended with opset 7.

use super::Upgrade;
use crate::onnx::ops;
use crate::{DataType, Result};

impl Upgrade<'_, '_> {
    /// Brings the node to its form in opset 7.
    pub(super) fn early_forms(&mut self) -> Result<()> {
        let broadcasts = self.node.int("broadcast") == Some(1);
        for name in ["broadcast", "consumed_inputs", "is_test", "output_sequence"] {
            self.node.take(name);
        }
        match (self.node.op.clone().as_str(), self.from) {
            ("PRelu", _) if self.fact(1).rank() == Some(1) => self.align_second_input(1)?,
            (op, _) if ops::is_broadcast(op) => {
                if let Some(axis) = self.take("axis")?.filter(|_| broadcasts) {
                    self.align_second_input(axis.int.unwrap_or(0))?;
                }
            }
            ("Cast", ..6) => self.cast_by_name()?,
            ("Concat", ..4) => self.node.set("axis", self.node.int("axis").unwrap_or(1)),
            ("LpPool" | "GlobalLpPool", ..2) => match self.node.float("p").unwrap_or(2.0) {
                p if p.fract() == 0.0 => self.node.set("p", p as i64),
                _ => self.refuse("has a fractional p")?,
            },
            ("Pad", ..2) => {
                let pads = self.take("paddings")?.unwrap_or_default().ints;
                self.node.set("pads", pads);
            }
            ("Reshape", ..5) => self.list_to_input("shape", 1)?,
            ("Selu", ..6) => {
                for (name, default) in [("alpha", 1.6732), ("gamma", 1.0507)] {
                    self.node.set(name, self.node.float(name).unwrap_or(default));
                }
            }
            ("Tile", ..6) if self.node.inputs.len() > 2 => {
                self.refuse("has the form of opset 1")?
            }
            ("Upsample", _) if self.node.attribute("scales").is_none() => {
                let [height, width] = ["height_scale", "width_scale"]
                    .map(|name| self.node.take(name).and_then(|scale| scale.float).unwrap_or(1.0));
                self.node.set("scales", [1.0, 1.0, height, width]);
            }
            _ => {}
        }
        Ok(())
    }

    /// The second input's axes were matched with the first's from `axis` on, not from the back.
    fn align_second_input(&mut self, axis: i64) -> Result<()> {
        let (Some(first), Some(second)) = (self.fact(0).rank(), self.fact(1).rank()) else {
            return self.refuse("broadcasts tensors whose numbers of axes are unknown");
        };
        let Ok(axis) = crate::infer::axis(axis, first) else { return Ok(()) };
        let axes: Vec<i64> = (second..first - axis).map(|axis| axis as i64).collect();
        if !axes.is_empty() {
            let (input, axes) = (self.input(1)?, self.editor.ints(&self.base, "axes", &axes));
            self.node.set_input(1, self.editor.op(&self.base, "Unsqueeze", &[&input, &axes]));
        }
        Ok(())
    }

    fn cast_by_name(&mut self) -> Result<()> {
        let Some(name) = self.node.text("to") else { return Ok(()) };
        let name = match name {
            "FLOAT" => "f32".to_owned(),
            "DOUBLE" => "f64".to_owned(),
            other => other.replace("FLOAT", "f").replace("UINT", "u").replace("INT", "i"),
        };
        let to: DataType = name.parse().or_else(|_| self.refuse("casts to an unknown type"))?;
        self.node.set("to", to);
        Ok(())
    }
}
