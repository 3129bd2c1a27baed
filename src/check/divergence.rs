//! Where an engine goes wrong, and why.

use std::fmt;

use serde::Serialize;

/// The first layer at which an engine parts from the reference. It prints as a few lines.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// Its name in the source model. It includes the layers that were folded into it.
    pub layer: String,
    /// Its operation, or that of its first node.
    pub operation: String,
    /// What goes wrong there.
    pub cause: Cause,
    /// The error that the layers before it cause, which is within the tolerance.
    pub error_before: f64,
    /// The error once it is added.
    pub error_after: f64,
    /// The first layer that was wrong with every layer as an output. If it is another or none, the
    /// fault depends on fusion, or the error is small inside the network and grows at its end.
    pub suspect: Option<String>,
}

/// What goes wrong at a layer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// A tensor that it reads or gives is too large for FP16.
    #[non_exhaustive]
    Overflow {
        /// The tensor.
        tensor: String,
        /// Its largest magnitude in the reference.
        peak: f32,
    },
    /// All of such a tensor is so small that FP16 loses digits of it.
    #[non_exhaustive]
    Underflow {
        /// The tensor.
        tensor: String,
        /// Its largest magnitude in the reference.
        peak: f32,
    },
    /// The error passes the tolerance once the low precision reaches it. If it was near before,
    /// rounding adds up over many layers.
    Precision,
    /// The precision is FP32, and all is well with TF32 off.
    Tf32,
    /// It differs in full FP32 too: a rewrite, TensorRT or the reference computes something else.
    Miscomputed,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cause::Overflow { tensor, peak } => {
                write!(f, "{tensor:?} reaches {peak:.0}, and FP16 ends at 65504")
            }
            Cause::Underflow { tensor, peak } => {
                write!(f, "{tensor:?} is at most {peak:.1e}, and FP16 loses digits under 6.1e-5")
            }
            Cause::Precision => f.write_str("the low precision passes the tolerance here"),
            Cause::Tf32 => f.write_str("TF32's rounding passes the tolerance here"),
            Cause::Miscomputed => f.write_str("it differs in full FP32 too"),
        }
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Divergence { layer, operation, cause, error_before, error_after, suspect } = self;
        writeln!(f, "The first layer that diverges is {layer} ({operation}): {cause}")?;
        write!(
            f,
            "  By bisection, the error is {error_before:.1e} before it, and then {error_after:.1e}"
        )?;
        match suspect {
            Some(suspect) if suspect == layer => Ok(()),
            Some(suspect) => write!(f, "\n  With every layer as an output, {suspect} is the first"),
            None => write!(f, "\n  With every layer as an output, none shows it"),
        }
    }
}
