//! From what was found to what to do.

use serde::Serialize;

use super::{Driver, Gpu, Jetson};

/// Something to mend.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// What is wrong, and why it matters.
    pub problem: String,
    /// The command that mends it, if one does.
    pub command: Option<String>,
}

fn advice(problem: impl Into<String>, command: Option<&str>) -> Advice {
    Advice { problem: problem.into(), command: command.map(str::to_owned) }
}

#[derive(Default)]
pub(super) struct Findings<'a> {
    pub load_error: Option<String>,
    /// Whether that error is the refusal of a library that is there.
    pub found_a_library: bool,
    /// Why each library was refused that came before the one that loaded.
    pub passed_over: Vec<String>,
    pub builder_error: Option<String>,
    pub gpu_error: Option<String>,
    /// Whether the TensorRT that loaded is TensorRT-RTX.
    pub rtx: bool,
    pub driver: Option<&'a Driver>,
    pub gpus: &'a [Gpu],
    pub jetson: Option<&'a Jetson>,
}

/// Whether engines can run, and the advice: first what stops them, then what slows them.
pub(super) fn advise(found: &Findings) -> (bool, Vec<Advice>) {
    let mut list: Vec<Advice> = [runtime(found), gpu(found)].into_iter().flatten().collect();
    let ready = list.is_empty();
    list.extend(found.builder_error.iter().map(|error| advice(sentence(error), None)));
    let passed_over = |error| advice(format!("Another TensorRT was found first: {error}"), None);
    list.extend(found.passed_over.iter().map(passed_over));
    if found.rtx && found.jetson.is_some() {
        let problem = "This is TensorRT-RTX, which is not made for Jetson. Use JetPack's TensorRT.";
        list.push(advice(problem, Some(INSTALL_JETPACK)));
    }
    list.extend(found.jetson.into_iter().flat_map(speed));
    (ready, list)
}

const INSTALL_JETPACK: &str = "sudo apt install nvidia-jetpack";

fn runtime(found: &Findings) -> Option<Advice> {
    let error = found.load_error.as_ref()?;
    Some(match found.jetson {
        Some(Jetson { l4t: Some(l4t), .. }) if *l4t < (32, 7, 0) => advice(
            "This release has no TensorRT 8.2 or later. Upgrade to JetPack 4.6.1 (L4T 32.7) or later.",
            None,
        ),
        _ if found.found_a_library => advice(sentence(error), None),
        Some(_) => advice(sentence(error), Some(INSTALL_JETPACK)),
        None => advice(sentence(error), Some("trt setup")),
    })
}

fn gpu(found: &Findings) -> Option<Advice> {
    if let Some(error) = found.gpu_error.as_ref().filter(|_| found.gpus.is_empty()) {
        let hint = match found.jetson {
            Some(_) => {
                "On a Jetson the user must be in the group `video`, and a container needs \
                 `--runtime nvidia`."
            }
            None => {
                "Engines run only with an NVIDIA GPU and its driver; a container needs \
                 `--gpus all`. Converting models and the CPU reference work without them."
            }
        };
        return Some(advice(format!("{}\n{hint}", sentence(error)), None));
    }
    let too_old = |gpu: &Gpu| gpu.compute_capability < (7, 5);
    let problem = if !found.rtx {
        return None;
    } else if found.gpus.iter().all(too_old) {
        "TensorRT-RTX needs a GPU of compute capability 7.5 or more. Use TensorRT 8 instead."
    } else if found.driver.is_some_and(|driver| driver.cuda < (12, 0)) {
        "TensorRT-RTX needs a driver for CUDA 12 or later. Upgrade it, or use TensorRT 8."
    } else {
        return None;
    };
    Some(advice(problem, None))
}

/// Changing the power mode resets the clocks, so they are pinned after it, even if they are now.
fn speed(jetson: &Jetson) -> Vec<Advice> {
    let pin = |problem| advice(problem, Some("sudo jetson_clocks"));
    match (&jetson.power_mode, &jetson.fastest_power_mode) {
        (Some(current), Some(fastest)) if current.id != fastest.id => vec![
            advice(
                format!(
                    "Power mode {current} limits the clocks, and {fastest} allows the most, if the \
                     supply and the cooling can take it. The change may ask for a reboot."
                ),
                Some(&format!("sudo nvpmodel -m {}", fastest.id)),
            ),
            pin("nvpmodel resets the clocks, so pin them after it, and after each boot."),
        ],
        _ if jetson.clocks_pinned == Some(false) => vec![pin(
            "The clocks fall between runs, which makes inference slower and the builder's timings \
             unsteady. Pin them after each boot.",
        )],
        _ => Vec::new(),
    }
}

fn sentence(error: &str) -> String {
    let mut letters = error.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(compute_capability: (u32, u32)) -> Gpu {
        Gpu {
            name: "a GPU".into(),
            compute_capability,
            memory_bytes: 1 << 30,
            integrated: false,
            fast_precisions: Vec::new(),
            dla_cores: None,
        }
    }

    #[test]
    fn rtx_needs_a_recent_gpu_and_driver() {
        let verdict = |rtx, sm, cuda| {
            let (gpus, driver) = ([gpu(sm)], Driver { version: None, cuda });
            let found = Findings { rtx, driver: Some(&driver), gpus: &gpus, ..Findings::default() };
            let (ready, list) = advise(&found);
            assert_eq!(ready, list.is_empty());
            list.into_iter().map(|advice| advice.problem).collect::<String>()
        };
        assert_eq!(verdict(true, (9, 0), (13, 0)), "");
        assert_eq!(verdict(false, (6, 1), (11, 4)), "");
        assert!(verdict(true, (6, 1), (13, 0)).contains("7.5"));
        assert!(verdict(true, (8, 6), (11, 8)).contains("CUDA 12"));
    }
}
