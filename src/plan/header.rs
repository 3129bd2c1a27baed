//! The first bytes of a plan.
//!
//! NVIDIA does not document them, so they count only for a plan that no checksum vouches for. A
//! plan begins with four letters that end in `trt`, and has its size at byte 16. From 8.6 on, the
//! version that built it follows.

use nvinfer_sys::{Edition, Version};

use crate::error::PlanFault;

const LENGTH: usize = 28;

/// What the header tells of the TensorRT that built a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    Before8_6,
    Exactly(Version),
    Unknown,
}

pub(super) fn read(plan: &[u8]) -> Result<Origin, PlanFault> {
    let Some([letter, b't', b'r', b't']) = plan.first_chunk() else {
        return Err(PlanFault::Foreign { found: describe(plan) });
    };
    let found = plan.len() as u64;
    let Some(&[.., s0, s1, s2, s3, s4, s5, s6, s7, major, minor, patch, _]) =
        plan.first_chunk::<LENGTH>()
    else {
        return Err(PlanFault::Truncated { found, expected: LENGTH as u64 });
    };
    let exactly =
        |edition| Origin::Exactly(Version::new(edition, major.into(), minor.into(), patch.into()));
    let origin = match letter {
        b'p' => Origin::Before8_6,
        b'f' | b'v' if major >= 8 => exactly(Edition::Standard),
        b'f' | b'v' => exactly(Edition::Rtx),
        _ => return Ok(Origin::Unknown),
    };
    let expected = u64::from_le_bytes([s0, s1, s2, s3, s4, s5, s6, s7]);
    if found < expected { Err(PlanFault::Truncated { found, expected }) } else { Ok(origin) }
}

fn describe(bytes: &[u8]) -> String {
    #[cfg(feature = "model")]
    return nvinfer_model::FileKind::of(bytes).to_string();
    #[cfg(not(feature = "model"))]
    return if bytes.is_empty() { "empty" } else { "some other kind of file" }.into();
}
