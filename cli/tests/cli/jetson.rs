//! `trt doctor`, the DLA flags, and the completions.

use std::fs;
use std::process::Command;

use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::support::{Folder, Ran, gpu};

pub fn tests() -> Vec<Trial> {
    trials![
        the_doctor_reports_a_machine_with_no_tensorrt,
        the_doctor_reads_a_board_under_a_root,
        the_dla_flags_are_never_ignored,
        each_shell_gets_completions,
    ]
}

fn the_doctor_reports_a_machine_with_no_tensorrt() -> Outcome {
    let folder = Folder::new()?;
    let words = ["TensorRT    none", "Looked in:", "trt setup", "Engines cannot run here."];
    folder.trt("doctor --root .").prints(&words);
    let report = folder.trt("doctor --root . --json").json();
    assert_eq!((&report["format"], &report["ready"]), (&1.into(), &false.into()));
    assert!(report["tensorrt"].is_null() && report["jetson"].is_null());
    assert!(!folder.path("home").exists());
    folder.refuses("doctor --root nowhere", 1, &["nowhere", "not a folder"]);
    Ok(())
}

fn the_doctor_reads_a_board_under_a_root() -> Outcome {
    let folder = Folder::building()?;
    fs::create_dir_all(folder.path("board/etc"))?;
    fs::write(
        folder.path("board/etc/nv_tegra_release"),
        "# R35 (release), REVISION: 4.1, GCID: 1",
    )?;
    let report = folder.trt("doctor --root board --json").json();
    assert_eq!(report["jetson"]["l4t"], serde_json::json!([35, 4, 1]));
    assert_eq!(report["tensorrt"]["version"], folder.tensorrt().version().to_string());
    Ok(())
}

fn the_dla_flags_are_never_ignored() -> Outcome {
    let folder = Folder::building()?;
    if gpu().is_ok_and(|gpu| gpu.is_integrated()) {
        return skip("a machine with no DLA");
    }
    let model = "net.prototxt --random-weights";
    let build = format!("build {model} -o net.engine");
    folder.refuses(&format!("{build} --gpu-fallback"), 2, &["--dla-core"]);
    folder.refuses(&format!("{build} --dla-core 0"), 2, &["FP16 or INT8"]);
    folder.refuses(
        &format!("{build} --precision fp16 --dla-core 0 --gpu-fallback"),
        1,
        &["no DLA"],
    );
    folder.refuses(
        &format!("run {model} --data data.npy --reference --dla-core 0"),
        2,
        &["--dla-core"],
    );

    folder.trt(&build).succeeds();
    folder.refuses("run net.engine --data data.npy --dla-core 0", 2, &["for the GPU alone"]);
    folder.refuses("inspect net.engine --dla-core 0 --gpu-fallback", 2, &["--gpu-fallback"]);
    Ok(())
}

fn each_shell_gets_completions() -> Outcome {
    let folder = Folder::new()?;
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        folder.trt(&format!("completions {shell}")).prints(&["doctor", "precision"]);
    }
    folder.refuses("completions csh", 2, &["csh", "bash"]);

    let script = folder.trt("completions bash").succeeds().stdout;
    let tab = "COMP_WORDS=(trt build --prec); COMP_CWORD=2; _trt trt --prec build; echo $COMPREPLY";
    fs::write(folder.path("tab.sh"), format!("{script}\n{tab}"))?;
    let completed = Ran::of(Command::new("bash").arg(folder.path("tab.sh"))).succeeds();
    assert_eq!(completed.stdout, "--precision\n");
    Ok(())
}
