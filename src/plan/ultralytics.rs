//! The `.engine` files of Ultralytics: four bytes of length, that much JSON, and then the plan.

use crate::error::PlanFault;

const LENGTH_BYTES: usize = 4;

/// If `file` is of that kind, takes its JSON off the front and gives it.
pub(super) fn take_json(file: &mut Vec<u8>) -> Result<Option<String>, PlanFault> {
    // Neither a plan nor text has a zero as its fourth byte.
    let [a, b, c, 0, b'{', b'"' | b'}', ..] = file[..] else { return Ok(None) };
    let end = LENGTH_BYTES + u32::from_le_bytes([a, b, c, 0]) as usize;
    if file.len() <= end {
        return Err(PlanFault::Truncated { found: file.len() as u64, expected: end as u64 + 1 });
    }
    let json = &file[LENGTH_BYTES..end];
    if let Err(error) = serde_json::from_slice::<serde_json::Value>(json) {
        let found = format!("an Ultralytics engine whose JSON is damaged ({error})");
        return Err(PlanFault::Foreign { found });
    }
    let json = String::from_utf8_lossy(json).into_owned();
    file.drain(..end);
    Ok(Some(json))
}
