use std::fs;
use std::path::Path;

use nvinfer::{Builder, Device, Error, HardwareCompatibility, Plan, PlanFault};
use nvinfer::{TacticLibrary, TensorRt};
use nvinfer_testkit::{Outcome, Trial, run_python, skip, trials};

use crate::common::models::unary;
use crate::common::{assert_error, builder, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        deployment_options_are_recorded_or_refused,
        target_gpus_reach_the_plan,
        builds_for_other_target_gpus_leave_each_other_alone,
        host_code_is_off_until_it_is_allowed,
        the_lean_runtime_is_found_and_builds_nothing,
    ]
}

fn deployment_options_are_recorded_or_refused() -> Outcome {
    let (plain, can, model) = (builder()?, tensorrt()?.capabilities(), unary("Relu", [4]));
    let with = || plain.clone();
    let cases: [(&str, Builder, bool, &str); 3] = [
        ("tactic_libraries", with().tactic_libraries([]), true, ""),
        (
            "tactic_libraries",
            with().tactic_libraries([TacticLibrary::Cudnn]),
            can.tactic_libraries,
            "8.2 to 10.16",
        ),
        ("target_gpus", with().target_gpus([(8, 9)]), can.target_gpus, "RTX 1.3"),
    ];
    for (name, builder, honoured, words) in cases {
        match builder.build_plan(&model) {
            plan if honoured => assert!(plan?.metadata().unwrap().options().contains_key(name)),
            plan => drop(assert_error(plan, &[words])),
        }
    }
    assert_error(with().exclude_lean_runtime(true).build_plan(&model), &["version-compatible"]);
    if !can.compatible_plans {
        let ampere = with().hardware_compatibility(HardwareCompatibility::AmpereAndLater);
        for builder in [with().version_compatible(true), ampere] {
            assert_error(builder.build_plan(&model), &["8.6 to 11.4"]);
        }
    }
    Ok(())
}

fn target_gpus_reach_the_plan() -> Outcome {
    if !tensorrt()?.capabilities().target_gpus {
        return skip("TensorRT-RTX");
    }
    let (builder, model) = (builder()?, unary("Relu", [4]));
    let build =
        |gpus: &[(u32, u32)]| builder.clone().target_gpus(gpus.iter().copied()).build_plan(&model);
    let (one, two) = (build(&[(7, 5)])?, build(&[(7, 5), (12, 0)])?);
    assert!(one.as_bytes().len() < two.as_bytes().len());
    assert_error(build(&[(6, 1)]), &["7.5, 8.0", "not 6.1"]);
    assert_error(build(&[]), &["empty"]);
    Ok(())
}

fn builds_for_other_target_gpus_leave_each_other_alone() -> Outcome {
    if !tensorrt()?.capabilities().target_gpus {
        return skip("TensorRT-RTX");
    }
    let (builder, model) = (builder()?, &unary("Relu", [4]));
    std::thread::scope(|scope| {
        let threads = [builder.clone().target_gpus([(7, 5)]), builder].map(|builder| {
            scope.spawn(move || (0..50).try_for_each(|_| builder.build_plan(model).map(drop)))
        });
        threads.into_iter().try_for_each(|thread| Ok(thread.join().unwrap()?))
    })
}

/// A plan whose metadata says that `trt` built it with these flags, which no builder at hand may have.
fn plan_said_to_be(folder: &Path, trt: TensorRt, flags: &[&str]) -> Outcome<Plan> {
    let (path, json) = (folder.join("a.engine"), folder.join("a.engine.json"));
    builder()?.build_plan(&unary("Relu", [4]))?.save(&path)?;
    let mut metadata: serde_json::Value = serde_json::from_slice(&fs::read(&json)?)?;
    metadata["tensorrt"] = trt.version().to_string().into();
    flags.iter().for_each(|flag| metadata["options"][flag] = "true".into());
    fs::write(&json, metadata.to_string())?;
    Ok(Plan::open(path)?)
}

#[track_caller]
fn assert_reaches_the_gpu(trt: TensorRt, plan: &Plan) {
    let loaded = trt.load_engine(plan);
    let lacks_gpu = matches!(loaded, Err(Error::NoDriver { .. } | Error::NoDevice { .. }));
    assert!(lacks_gpu || loaded.is_ok(), "{loaded:?}");
}

fn host_code_is_off_until_it_is_allowed() -> Outcome {
    let (trt, folder) = (tensorrt()?, tempfile::tempdir()?);
    let plan = plan_said_to_be(folder.path(), trt, &["version_compatible", "refittable"])?;
    let error =
        assert_error(trt.load_engine(&plan), &["a.engine holds host code", "allow_host_code"]);
    assert!(matches!(error, Error::Plan { fault: PlanFault::HostCode, .. }));
    assert_error(trt.refit(&plan), &["holds host code"]);
    let allowed = plan.allow_host_code();
    assert_reaches_the_gpu(trt, &allowed);
    allowed.save(folder.path().join("b.engine"))?;
    assert_error(trt.open_engine(folder.path().join("b.engine")), &["holds host code"]);
    let flags = ["version_compatible", "exclude_lean_runtime"];
    assert_reaches_the_gpu(trt, &plan_said_to_be(folder.path(), trt, &flags)?);
    Ok(())
}

fn the_lean_runtime_is_found_and_builds_nothing() -> Outcome {
    let script = "import importlib.metadata as m; d = m.distribution('tensorrt-lean-cu13-libs'); \
                  print(d.version, d.locate_file('tensorrt_lean_libs'))";
    let found = run_python(&["tensorrt_lean_libs"], script, [""; 0])?;
    let (version, package) = found.trim().split_once(' ').unwrap();
    // Python's own site folder holds a full TensorRT too, which the search would prefer.
    let site = tempfile::tempdir()?;
    std::os::unix::fs::symlink(package, site.path().join("tensorrt_lean_libs"))?;
    let (lean, model) = (TensorRt::load_from(site.path())?, unary("Relu", [4]));
    assert!(lean.is_lean() && version.starts_with(&format!("{}.", lean.version())), "{lean:?}");
    let words = ["libnvinfer_lean.so", "lean runtime", "no builder"];
    assert_error(lean.builder().build_plan(&model), &words);
    assert_error(lean.builder().build(&model), &words);
    assert!(
        lean.sys().create_builder().is_err_and(|error| error.to_string().contains("no builder"))
    );

    assert!(!tensorrt()?.is_lean());
    let folder = tempfile::tempdir()?;
    let plain = plan_said_to_be(folder.path(), lean, &[])?;
    assert_error(lean.load_engine(&plain), &["not version-compatible"]);
    if Device::new(0).is_err() {
        let flags = ["version_compatible", "exclude_lean_runtime"];
        assert_reaches_the_gpu(lean, &plan_said_to_be(folder.path(), lean, &flags)?);
    }
    Ok(())
}
