//! The doctor, on the files of boards. The trees are written from the paths and formats that NVIDIA
//! documents, and from what owners have published; none was copied from a board.

use std::fs;
use std::path::Path;

use nvinfer::doctor::{Jetson, Report};
use nvinfer::{Device, TensorRt};
use nvinfer_testkit::{Outcome, Trial, skip, trials};
use tempfile::TempDir;

pub fn trials() -> Vec<Trial> {
    trials![
        each_generation_is_recognised,
        the_power_mode_is_changed_before_the_clocks_are_pinned,
        a_board_at_full_speed_gets_no_advice,
        one_free_clock_is_not_pinned,
        jetpack_4_6_0_is_told_to_upgrade,
        missing_and_damaged_files_are_unknown,
        other_machines_are_not_jetsons,
        the_report_names_the_runtime,
    ]
}

struct Board {
    model: &'static str,
    chip: &'static str,
    release: (u32, &'static str),
    /// The GPU's entry in `/sys/class/devfreq`, and then the others.
    devfreq: &'static [&'static str],
    /// Each power mode's name and number of cores, by ID.
    modes: &'static [(&'static str, usize)],
    /// The mode that it is shipped in.
    shipped: usize,
}

const NANO: Board = Board {
    model: "NVIDIA Jetson Nano Developer Kit",
    chip: "tegra210",
    release: (32, "7.1"),
    devfreq: &["57000000.gpu"],
    modes: &[("MAXN", 4), ("5W", 2)],
    shipped: 0,
};
const TX2: Board = Board {
    model: "quill",
    chip: "tegra186",
    release: (32, "7.6"),
    devfreq: &["17000000.gp10b", "15340000.vic"],
    modes: &[("MAXN", 6), ("MAXQ", 4), ("MAXP_CORE_ALL", 6), ("MAXP_CORE_ARM", 4)],
    shipped: 3,
};
const XAVIER_NX: Board = Board {
    model: "NVIDIA Jetson Xavier NX Developer Kit",
    chip: "tegra194",
    release: (35, "4.1"),
    devfreq: &["17000000.gv11b", "15340000.vic", "154c0000.nvenc"],
    modes: &[
        ("MODE_15W_2CORE", 2),
        ("MODE_15W_4CORE", 4),
        ("MODE_15W_6CORE", 6),
        ("MODE_10W_2CORE", 2),
        ("MODE_10W_4CORE", 4),
        ("MODE_10W_DESKTOP", 4),
        ("MODE_20W_2CORE", 2),
        ("MODE_20W_4CORE", 4),
        ("MODE_20W_6CORE", 6),
    ],
    shipped: 5,
};
const AGX_ORIN: Board = Board {
    model: "Jetson AGX Orin Developer Kit",
    chip: "tegra234",
    release: (35, "3.1"),
    devfreq: &["17000000.ga10b", "15480000.nvdec"],
    modes: &[("MAXN", 12), ("MODE_15W", 4), ("MODE_30W", 8), ("MODE_50W", 12)],
    shipped: 2,
};
const ORIN_NANO: Board = Board {
    model: "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super",
    chip: "tegra234",
    release: (36, "4.3"),
    devfreq: &["17000000.gpu", "15340000.vic"],
    modes: &[("15W", 6), ("25W", 6), ("MAXN_SUPER", 6), ("7W", 4)],
    shipped: 1,
};
const THOR: Board = Board {
    model: "NVIDIA Jetson AGX Thor Developer Kit",
    chip: "tegra264",
    release: (38, "2.0"),
    devfreq: &["gpu-gpc-0", "gpu-nvd-0", "bwmgr"],
    modes: &[("MAXN", 14), ("120W", 14)],
    shipped: 1,
};
const BOARDS: [Board; 6] = [NANO, TX2, XAVIER_NX, AGX_ORIN, ORIN_NANO, THOR];

fn write(root: &Path, file: &str, text: impl AsRef<[u8]>) -> Outcome {
    let path = root.join(file);
    fs::create_dir_all(path.parent().expect("it is under the root"))?;
    Ok(fs::write(path, text)?)
}

impl Board {
    /// Its files in power mode `mode`, before or after `jetson_clocks`.
    fn tree(&self, mode: usize, pinned: bool) -> Outcome<TempDir> {
        let folder = tempfile::tempdir()?;
        let put = |file: &str, text: String| write(folder.path(), file, text);
        let (release, revision) = self.release;
        put("proc/device-tree/model", format!("{}\0", self.model))?;
        put("proc/device-tree/compatible", format!("nvidia,board\0nvidia,{}\0", self.chip))?;
        put(
            "etc/nv_tegra_release",
            format!("# R{release} (release), REVISION: {revision}, GCID: 1, BOARD: generic\n# X\n"),
        )?;
        put("var/lib/nvpmodel/status", format!("pmode:{mode:04} fmode:quiet"))?;

        let cores = self.modes.iter().map(|&(_, cores)| cores).max().unwrap_or(0);
        let mut conf = String::from(
            "# < POWER_MODEL ID=99 NAME=MAXN_SUPER >\n< PARAM TYPE=FILE NAME=CPU_ONLINE >\n\
             CORE_0 /sys/devices/system/cpu/cpu0/online\n",
        );
        for (id, &(name, online)) in self.modes.iter().enumerate() {
            conf += &format!("\n< POWER_MODEL ID={id} NAME={name} >\n");
            conf.extend(
                (0..cores).map(|n| format!("CPU_ONLINE CORE_{n} {}\n", (n < online) as u8)),
            );
        }
        put("etc/nvpmodel.conf", conf + &format!("< PM_CONFIG DEFAULT={} >\n", self.shipped))?;

        for (index, device) in self.devfreq.iter().enumerate() {
            let min = if pinned && index == 0 { 918 } else { 306 + index };
            put(&format!("sys/class/devfreq/{device}/min_freq"), format!("{min}000000\n"))?;
            put(&format!("sys/class/devfreq/{device}/max_freq"), "918000000\n".into())?;
        }
        put("sys/devices/system/cpu/cpufreq/boost", "0\n".into())?;
        for core in 0..cores {
            let (cpu, online) =
                (format!("sys/devices/system/cpu/cpu{core}"), core < self.modes[mode].1);
            if core > 0 {
                put(&format!("{cpu}/online"), format!("{}\n", online as u8))?;
            }
            let min = if pinned && online { 1_420_800 } else { 115_200 };
            put(&format!("{cpu}/cpufreq/scaling_min_freq"), format!("{min}\n"))?;
            put(&format!("{cpu}/cpufreq/scaling_max_freq"), "1420800\n".into())?;
        }
        Ok(folder)
    }
}

/// The report for a machine with these files and no TensorRT.
fn report(tree: &TempDir) -> Report {
    Report::gather_from(tree.path(), TensorRt::load_from(tree.path()))
}

/// The commands that it advises after the first, which installs TensorRT.
fn tuning(tree: &TempDir) -> Vec<String> {
    let mut commands = report(tree).advice.into_iter().filter_map(|advice| advice.command);
    assert_eq!(commands.next().as_deref(), Some("sudo apt install nvidia-jetpack"));
    commands.collect()
}

fn each_generation_is_recognised() -> Outcome {
    let expected = [
        ["32.7.1 (JetPack 4)", "mode 0 (MAXN)", "4 x 115 to 1420 MHz"],
        ["32.7.6 (JetPack 4)", "mode 3 (MAXP_CORE_ARM)", "4 x 115 to 1420 MHz"],
        ["35.4.1 (JetPack 5)", "mode 5 (MODE_10W_DESKTOP)", "4 x 115 to 1420 MHz"],
        ["35.3.1 (JetPack 5)", "mode 2 (MODE_30W)", "8 x 115 to 1420 MHz"],
        ["36.4.3 (JetPack 6)", "mode 1 (25W)", "6 x 115 to 1420 MHz"],
        ["38.2.0 (JetPack 7)", "mode 1 (120W)", "14 x 115 to 1420 MHz"],
    ];
    for (board, expected) in BOARDS.iter().zip(expected) {
        let text = report(&board.tree(board.shipped, false)?).to_string();
        for part in expected.into_iter().chain([board.model, "not pinned", "306 to 918 MHz"]) {
            assert!(text.lines().any(|line| line.ends_with(part)), "no {part:?} in\n{text}");
        }
    }
    Ok(())
}

/// The fastest mode of each of `BOARDS`.
const FASTEST: [usize; 6] = [0, 0, 8, 0, 2, 0];

fn the_power_mode_is_changed_before_the_clocks_are_pinned() -> Outcome {
    for (board, fastest) in BOARDS.iter().zip(FASTEST) {
        for mode in (0..board.modes.len()).filter(|&mode| mode != fastest) {
            // Clocks that are pinned now will not be after the change.
            for pinned in [false, true] {
                let expected = [&format!("sudo nvpmodel -m {fastest}"), "sudo jetson_clocks"];
                assert_eq!(tuning(&board.tree(mode, pinned)?), expected, "{}", board.model);
            }
        }
    }
    Ok(())
}

fn a_board_at_full_speed_gets_no_advice() -> Outcome {
    for (board, fastest) in BOARDS.iter().zip(FASTEST) {
        assert_eq!(tuning(&board.tree(fastest, false)?), ["sudo jetson_clocks"]);
        assert_eq!(tuning(&board.tree(fastest, true)?), [""; 0]);
    }
    Ok(())
}

fn one_free_clock_is_not_pinned() -> Outcome {
    let pinned = |tree: &TempDir| Jetson::read(tree.path()).and_then(|board| board.clocks_pinned);
    for file in [
        "sys/devices/system/cpu/cpu1/cpufreq/scaling_min_freq",
        "sys/class/devfreq/57000000.gpu/min_freq",
    ] {
        // In this mode two cores are off, and keep their old limits.
        let tree = NANO.tree(1, true)?;
        assert_eq!(pinned(&tree), Some(true));
        write(tree.path(), file, "102000\n")?;
        assert_eq!(pinned(&tree), Some(false));
    }
    Ok(())
}

fn jetpack_4_6_0_is_told_to_upgrade() -> Outcome {
    let report = report(&Board { release: (32, "6.1"), ..NANO }.tree(0, true)?);
    assert!(!report.ready);
    assert!(report.advice[0].problem.contains("Upgrade to JetPack 4.6.1"), "{report}");
    Ok(())
}

fn missing_and_damaged_files_are_unknown() -> Outcome {
    let tree = ORIN_NANO.tree(1, true)?;
    for file in
        ["etc/nv_tegra_release", "etc/nvpmodel.conf", "sys/class/devfreq/17000000.gpu/max_freq"]
    {
        write(
            tree.path(),
            file,
            b"# R\xff REVISION:\n< POWER_MODEL ID=x >\nCPU_ONLINE CORE_0 1\n",
        )?;
    }
    let json = serde_json::to_value(report(&tree))?;
    for field in ["l4t", "jetpack", "fastest_power_mode", "gpu_clock", "clocks_pinned"] {
        assert_eq!(json["jetson"].get(field), Some(&serde_json::Value::Null), "{field}");
    }
    assert_eq!(json["jetson"]["power_mode"], serde_json::json!({"id": 1, "name": null}));
    assert_eq!(tuning(&tree), [""; 0]);

    // A container often has only the release file.
    let tree = tempfile::tempdir()?;
    write(tree.path(), "etc/nv_tegra_release", "# R36 (release), REVISION: 3.0, GCID: 1\n")?;
    let text = report(&tree).to_string();
    assert!(text.contains("36.3.0 (JetPack 6)") && text.contains("  clocks    unknown"), "{text}");
    Ok(())
}

fn other_machines_are_not_jetsons() -> Outcome {
    let tree = tempfile::tempdir()?;
    assert_eq!(Jetson::read(tree.path()), None);
    write(tree.path(), "proc/device-tree/compatible", "raspberrypi,4-model-b\0brcm,bcm2711\0")?;
    let report = report(&tree);
    assert_eq!(report.jetson, None);
    assert_eq!(report.advice[0].command.as_deref(), Some("trt setup"));
    Ok(())
}

fn the_report_names_the_runtime() -> Outcome {
    let Ok(trt) = TensorRt::load() else { return skip("a TensorRT") };
    let report = Report::gather();
    let expected = format!("{} at {}", trt.version(), trt.path().display());
    assert!(report.to_string().contains(&expected), "{report}");
    assert_eq!(report.gpus.len(), Device::count().unwrap_or(0));
    assert!(!report.ready || !report.gpus.is_empty());
    Ok(())
}
