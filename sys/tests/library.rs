//! The loader and the bindings, against a real TensorRT.

use std::fs;

use nvinfer_sys::portable::{self, Typing};
use nvinfer_sys::{Edition, Error, Library, LoadError, Logged, Method, Owned, Table, watch};
use nvinfer_testkit::{Outcome, skip};

nvinfer_testkit::main![
    the_search_lists_where_it_looked_and_what_it_rejected,
    a_file_or_its_folder_gives_the_same_library,
    a_second_library_of_the_same_name_is_refused,
    calls_reach_the_right_methods,
    a_refusal_comes_with_tensorrts_message,
    a_missing_method_names_the_versions_that_have_it,
    a_table_that_does_not_hold_cannot_drive_a_library,
    the_vtables_are_as_long_as_the_table_says,
    the_vtables_tell_another_versions_table,
    a_refused_library_is_reported_beside_the_one_that_loads,
];

fn library() -> Outcome<&'static Library> {
    Library::find().or_else(|_| skip("TensorRT"))
}

fn rtx() -> Outcome<&'static Library> {
    let library = library()?;
    if library.version().edition == Edition::Rtx { Ok(library) } else { skip("TensorRT-RTX") }
}

fn the_search_lists_where_it_looked_and_what_it_rejected() -> Outcome {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("libnvinfer.so.10"), "a download that went wrong")?;
    let error = Library::open(folder.path()).unwrap_err();
    let text = error.to_string();
    assert!(
        text.contains("cannot load")
            && text.contains("libnvinfer.so.10")
            && text.contains("trt setup"),
        "{text}"
    );
    assert!(
        matches!(error, LoadError::NotFound { searched, rejected, .. } if searched[0].0 == folder.path() && rejected.len() == 1)
    );

    let error = Library::open(std::env::current_exe()?).unwrap_err();
    assert!(error.to_string().contains("is named libnvinfer.so"), "{error}");
    Ok(())
}

fn a_file_or_its_folder_gives_the_same_library() -> Outcome {
    let library = library()?;
    assert!(std::ptr::eq(library, Library::open(library.path())?));
    assert!(std::ptr::eq(library, Library::open(library.path().parent().unwrap())?));
    Ok(())
}

fn a_second_library_of_the_same_name_is_refused() -> Outcome {
    let (library, folder) = (rtx()?, tempfile::tempdir()?);
    fs::copy(library.path(), folder.path().join(library.path().file_name().unwrap()))?;
    let error = Library::open(folder.path()).unwrap_err();
    assert!(error.to_string().contains("is already loaded"), "{error}");
    Ok(())
}

fn calls_reach_the_right_methods() -> Outcome {
    let trt = rtx()?;
    let builder = trt.create_builder()?;
    // SAFETY: the builder outlives its children.
    unsafe {
        let owned = Owned::new(trt, trt.IBuilder_createBuilderConfig(builder.as_ptr())?)?;
        let (config, tf32) = (owned.as_ptr(), trt.value("BuilderFlag::kTF32")?);
        assert!(trt.IBuilderConfig_getFlag(config, tf32)?);
        trt.IBuilderConfig_clearFlag(config, tf32)?;
        assert!(!trt.IBuilderConfig_getFlag(config, tf32)?);
        trt.IBuilderConfig_setAvgTimingIterations(config, 7)?;
        assert_eq!(trt.IBuilderConfig_getAvgTimingIterations(config)?, 7);
        trt.IBuilderConfig_setBuilderOptimizationLevel(config, 2)?;
        assert_eq!(trt.IBuilderConfig_getBuilderOptimizationLevel(config)?, 2);
        portable::set_workspace(trt, config, 5 << 30)?;
        let pool = trt.value("MemoryPoolType::kWORKSPACE")?;
        assert_eq!(trt.IBuilderConfig_getMemoryPoolLimit(config, pool)?, 5 << 30);
    }
    Ok(())
}

fn a_refusal_comes_with_tensorrts_message() -> Outcome {
    let trt = rtx()?;
    let builder = trt.create_builder()?;
    // SAFETY: the builder outlives its children.
    let (plan, Logged { errors, .. }) = watch(|| unsafe {
        let config = Owned::new(trt, trt.IBuilder_createBuilderConfig(builder.as_ptr())?)?;
        let empty = portable::create_network(trt, builder.as_ptr(), Typing::Weak)?;
        Owned::new(
            trt,
            trt.IBuilder_buildSerializedNetwork(builder.as_ptr(), empty.as_ptr(), config.as_ptr())?,
        )
    });
    assert!(matches!(plan, Err(Error::Refused)));
    assert!(errors.iter().any(|error| error.contains("output")), "{errors:?}");
    Ok(())
}

fn a_missing_method_names_the_versions_that_have_it() -> Outcome {
    let trt = rtx()?;
    assert!(!trt.has(Method::IBuilder_setMaxBatchSize));
    // SAFETY: the builder is live.
    let error =
        unsafe { trt.IBuilder_setMaxBatchSize(trt.create_builder()?.as_ptr(), 8) }.unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("has no IBuilder::setMaxBatchSize; the versions that have it: 8.2 to 9.2")
    );
    assert!(trt.value("UffInputOrder::kNHWC").unwrap_err().to_string().ends_with("8.2 to 8.6"));
    Ok(())
}

fn a_table_that_does_not_hold_cannot_drive_a_library() -> Outcome {
    assert!(rtx()?.restricted_to(&Table::all()[0]).is_none());
    let empty = Box::leak(Box::new(Table::parse("version RTX 1.6").unwrap()));
    assert!(rtx()?.restricted_to(empty).is_none());
    assert!(rtx()?.restricted_to(rtx()?.table()).is_some());
    Ok(())
}

fn the_vtables_are_as_long_as_the_table_says() -> Outcome {
    let trt = rtx()?;
    let checks = trt.check_vtables(trt.table())?;
    assert!(checks.iter().all(|check| check.holds()), "{checks:?}");
    for class in ["VRuntime", "VBuilder", "VExecutionContext", "VLayer", "VSliceLayer", "IParser"] {
        assert!(checks.iter().any(|check| check.class == class), "{class} not in {checks:?}");
    }
    let engine = checks.iter().find(|check| check.class == "VCudaEngine").unwrap();
    // NVIDIA's class adds one method of its own.
    assert_eq!(engine.in_library, engine.in_headers + 1);
    Ok(())
}

fn the_vtables_tell_another_versions_table() -> Outcome {
    let checks = rtx()?.check_vtables(Table::for_version("10.16".parse().unwrap()).unwrap())?;
    assert!(checks.iter().any(|check| check.class == "VBuilder" && !check.holds()), "{checks:?}");
    Ok(())
}

fn a_refused_library_is_reported_beside_the_one_that_loads() -> Outcome {
    let (library, folder) = (rtx()?, tempfile::tempdir()?);
    fs::write(folder.path().join("libnvinfer.so.12"), "a download that went wrong")?;
    let link = folder.path().join(library.path().file_name().unwrap());
    std::os::unix::fs::symlink(library.path(), link)?;
    let refusals = Library::open(folder.path())?.passed_over();
    assert!(
        matches!(refusals, [LoadError::Open { path, .. }] if path.ends_with("libnvinfer.so.12"))
    );
    Ok(())
}
