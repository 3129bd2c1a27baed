//! The report as text.

use std::fmt::{self, Display, Formatter};

use bytesize::ByteSize;

use super::{Clock, Gpu, Jetson, Report};

fn row(f: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "{label:<12}{value}")
}

fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let runtime = self.tensorrt.as_ref().map(|trt| {
            let kind = if trt.lean { ", the lean runtime with no builder," } else { "" };
            format!("{}{kind} at {}", trt.version, trt.path)
        });
        row(f, "TensorRT", runtime.as_deref().unwrap_or("none"))?;
        if let Some(trt) = &self.tensorrt {
            row(f, "  headers", &trt.table)?;
            if let Some(works) = trt.builder_works {
                row(f, "  builder", if works { "was created" } else { "cannot be created" })?;
            }
        }
        row(f, "nvinfer", format!("{} on {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH))?;
        let driver = self.driver.as_ref().map(|driver| {
            let version = driver.version.as_ref().map(|version| format!("{version}, "));
            format!("{}CUDA {}.{}", version.unwrap_or_default(), driver.cuda.0, driver.cuda.1)
        });
        row(f, "Driver", driver.as_deref().unwrap_or("none"))?;
        if self.gpus.is_empty() {
            row(f, "GPU", "none")?;
        }
        for (ordinal, found) in self.gpus.iter().enumerate() {
            gpu(f, ordinal, found)?;
        }
        if let Some(board) = &self.jetson {
            jetson(f, board)?;
        }

        for (number, advice) in (1..).zip(&self.advice) {
            writeln!(f, "\n{number}. {}", advice.problem.replace('\n', "\n   "))?;
            if let Some(command) = &advice.command {
                writeln!(f, "       {command}")?;
            }
        }
        write!(f, "\nEngines {} run here.", if self.ready { "can" } else { "cannot" })
    }
}

fn gpu(f: &mut Formatter<'_>, ordinal: usize, gpu: &Gpu) -> fmt::Result {
    let (major, minor) = gpu.compute_capability;
    let shared = if gpu.integrated { " shared with the CPU" } else { "" };
    let summary =
        format!("{} (sm_{major}{minor}), {}{shared}", gpu.name, ByteSize(gpu.memory_bytes));
    row(f, &format!("GPU {ordinal}"), summary)?;
    match gpu.fast_precisions[..] {
        [] => row(f, "  fast", "nothing is faster than fp32")?,
        _ => row(f, "  fast", gpu.fast_precisions.join(", "))?,
    }
    match gpu.dla_cores {
        Some(cores) if cores > 0 || gpu.integrated => row(f, "  DLA cores", cores),
        _ => Ok(()),
    }
}

fn jetson(f: &mut Formatter<'_>, board: &Jetson) -> fmt::Result {
    row(f, "Jetson", or_unknown(board.model.as_ref()))?;
    let l4t = board.l4t.map(|(release, major, minor)| format!("{release}.{major}.{minor}"));
    let jetpack = board.jetpack.map(|number| format!(" (JetPack {number})"));
    row(f, "  L4T", or_unknown(l4t) + &jetpack.unwrap_or_default())?;
    row(f, "  power", or_unknown(board.power_mode.as_ref().map(|mode| format!("mode {mode}"))))?;
    let pinned = board.clocks_pinned.map(|pinned| if pinned { "pinned" } else { "not pinned" });
    row(f, "  clocks", or_unknown(pinned))?;
    if let Some(clock) = board.gpu_clock {
        row(f, "    GPU", megahertz(clock))?;
    }
    for cluster in board.cpu_clocks.chunk_by(PartialEq::eq) {
        row(f, "    CPU", format!("{} x {}", cluster.len(), megahertz(cluster[0])))?;
    }
    Ok(())
}

fn megahertz(clock: Clock) -> String {
    let [min, max] = [clock.min_hz, clock.max_hz].map(|rate| rate / 1_000_000);
    if clock.is_pinned() { format!("{max} MHz") } else { format!("{min} to {max} MHz") }
}
