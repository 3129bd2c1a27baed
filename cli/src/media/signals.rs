//! Ending a run in good order on Ctrl-C, a kill or the loss of its terminal.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag::{register, register_conditional_shutdown};

use crate::failure::INTERRUPTED;

/// Sets all `flags` on SIGINT, SIGTERM or SIGHUP. A second Ctrl-C or kill ends the program.
pub fn catch(flags: &[Arc<AtomicBool>]) -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        register_conditional_shutdown(signal, INTERRUPTED.into(), flags[0].clone())?;
    }
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup()).then_some(SIGHUP)) {
        flags.iter().try_for_each(|flag| register(signal, flag.clone()).map(drop))?;
    }
    Ok(())
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_none_or(|mask| mask & 1 << (SIGHUP - 1) != 0)
}
