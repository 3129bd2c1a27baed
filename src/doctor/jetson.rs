//! A Jetson's release and clocks, from its files.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{PowerMode, power, read};

/// A Jetson board. What cannot be read, as in a container, is `None` or empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Jetson {
    /// Its name in the device tree.
    pub model: Option<String>,
    /// The release of Jetson Linux (L4T), as three numbers.
    pub l4t: Option<(u32, u32, u32)>,
    /// The generation of JetPack that this release belongs to, such as 6.
    pub jetpack: Option<u32>,
    /// The power mode in force.
    pub power_mode: Option<PowerMode>,
    /// The power mode that allows the most. Its number differs between modules.
    pub fastest_power_mode: Option<PowerMode>,
    /// The GPU's clock.
    pub gpu_clock: Option<Clock>,
    /// The clock of each CPU core that is online.
    pub cpu_clocks: Vec<Clock>,
    /// Whether no clock can fall, as after `jetson_clocks`.
    pub clocks_pinned: Option<bool>,
}

/// The range in which a governor moves a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Clock {
    /// The lowest rate.
    pub min_hz: u64,
    /// The highest rate that the power mode allows.
    pub max_hz: u64,
}

impl Clock {
    fn read(folder: &Path, prefix: &str, unit_hz: u64) -> Option<Self> {
        let rate = |end| {
            read(folder, &format!("{prefix}{end}_freq"))?.parse::<u64>().ok()?.checked_mul(unit_hz)
        };
        Some(Clock { min_hz: rate("min")?, max_hz: rate("max")? })
    }

    pub(super) fn is_pinned(self) -> bool {
        self.min_hz >= self.max_hz
    }
}

impl Jetson {
    /// Reads the board whose file system is at `root`, usually `/`. `None` if it is not a Jetson.
    pub fn read(root: impl AsRef<Path>) -> Option<Self> {
        let root = root.as_ref();
        let tree = |file| {
            let folders = ["sys/firmware/devicetree/base", "proc/device-tree"];
            folders.iter().find_map(|folder| read(&root.join(folder), file))
        };
        let release = read(root, "etc/nv_tegra_release");
        if release.is_none() && !tree("compatible")?.contains("nvidia,tegra") {
            return None;
        }
        let l4t = release.as_deref().and_then(parse_release);
        let (power_mode, fastest_power_mode) = power::modes(root);
        let (gpu_clock, cpu_clocks) = (gpu_clock(root), cpu_clocks(root));
        let clocks_pinned = if gpu_clock.iter().chain(&cpu_clocks).all(|clock| clock.is_pinned()) {
            gpu_clock.map(|_| true)
        } else {
            Some(false)
        };
        Some(Jetson {
            model: tree("model"),
            l4t,
            jetpack: l4t.and_then(|(release, ..)| jetpack(release)),
            power_mode,
            fastest_power_mode,
            gpu_clock,
            cpu_clocks,
            clocks_pinned,
        })
    }
}

/// Reads `# R36 (release), REVISION: 4.3, GCID: ...`.
fn parse_release(text: &str) -> Option<(u32, u32, u32)> {
    let release = text.split_whitespace().find_map(|word| word.strip_prefix('R')?.parse().ok())?;
    let revision = text.split_once("REVISION:")?.1.split([',', '\n']).next()?.trim();
    let (major, minor) = revision.split_once('.').unwrap_or((revision, "0"));
    Some((release, major.parse().ok()?, minor.parse().ok()?))
}

fn jetpack(release: u32) -> Option<u32> {
    match release {
        31 | 32 => Some(4),
        34 | 35 => Some(5),
        36 => Some(6),
        38 | 39 => Some(7),
        _ => None,
    }
}

fn children(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect()
}

/// The video engines and the DLAs have entries beside the GPU's, which is `ADDRESS.gpu` or
/// `ADDRESS.CHIP` up to Orin. Thor has one for its compute cores, and `gpu-nvd-0` for video.
fn gpu_clock(root: &Path) -> Option<Clock> {
    const ENDINGS: [&str; 5] = [".gpu", ".gp10b", ".gv11b", ".ga10b", "gpu-gpc-0"];
    let mut devices = children(&root.join("sys/class/devfreq")).into_iter();
    let (_, folder) = devices.find(|(name, _)| ENDINGS.iter().any(|end| name.ends_with(end)))?;
    Clock::read(&folder, "", 1)
}

fn cpu_clocks(root: &Path) -> Vec<Clock> {
    let entries = children(&root.join("sys/devices/system/cpu")).into_iter();
    let mut cores: Vec<(u32, PathBuf)> = entries
        .filter_map(|(name, folder)| Some((name.strip_prefix("cpu")?.parse().ok()?, folder)))
        .collect();
    cores.sort();
    // A core that the power mode has turned off keeps its old limits. The first has no switch.
    cores.retain(|(_, folder)| read(folder, "online").is_none_or(|online| online != "0"));
    cores.iter().filter_map(|(_, core)| Clock::read(core, "cpufreq/scaling_", 1000)).collect()
}
