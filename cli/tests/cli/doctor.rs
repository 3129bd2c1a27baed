//! `trt doctor --self-test`.

use nvinfer_testkit::{Outcome, Trial, trials};

use crate::support::*;

pub fn tests() -> Vec<Trial> {
    trials![the_self_test_passes_or_says_why_it_skips, the_self_test_fails_without_tensorrt]
}

fn the_self_test_passes_or_says_why_it_skips() -> Outcome {
    let folder = Folder::building()?;
    // An emulated program cannot start itself again.
    folder.unless_emulated()?;
    let report = folder.trt("doctor --self-test --json").json();
    assert_eq!(report["tensorrt"]["builder_works"], true);
    let steps = report["self_test"].as_array().unwrap();
    assert_eq!(steps.len(), 11);
    for step in steps {
        let may_skip = ["refit", "plugin", "dla"].contains(&step["step"].as_str().unwrap());
        match step["result"].as_str().unwrap() {
            "passed" => assert!(gpu().is_ok(), "{step}"),
            "skipped" => {
                assert!(step["reason"].is_string() && (may_skip || gpu().is_err()), "{step}")
            }
            _ => panic!("{step}"),
        }
    }
    Ok(())
}

fn the_self_test_fails_without_tensorrt() -> Outcome {
    let ran = Folder::new()?.command("doctor --self-test --tensorrt .").output()?;
    assert_eq!(ran.status.code(), Some(1));
    assert_eq!(String::from_utf8_lossy(&ran.stdout).matches("FAILED").count(), 11);
    Ok(())
}
