//! Each way in which a user's library registers its plugins. TensorRT-RTX has a registry too, so the
//! raw bindings serve on every version.

use nvinfer::plugin::{self, Failure, Fields, Plugin, Run};
use nvinfer::sys::Method;
use nvinfer_testkit::{Outcome, Trial, c_library, skip, trial};

use crate::common::tensorrt;

const WAYS: [&str; 4] = ["AS_IT_LOADS", "WHEN_ASKED", "BY_A_LIST", "NEVER"];

pub fn trials() -> Vec<Trial> {
    let tests = [loads::<0>, loads::<1>, loads::<2>, loads::<3>];
    let name = |way: &str| format!("plugin_library_registers_{}", way.to_lowercase());
    WAYS.into_iter().zip(tests).map(|(way, test)| trial(name(way), test)).collect()
}

/// A plugin that is named after the way in which its library registers it.
struct Named<const WAY: usize>;

impl<const WAY: usize> Plugin for Named<WAY> {
    const NAME: &'static str = WAYS[WAY];
    type Kernels = ();

    fn new(_: &Fields) -> Result<Self, Failure> {
        Ok(Named)
    }

    fn load(&self) -> Result<(), Failure> {
        Ok(())
    }

    fn enqueue(&self, (): &(), _: &Run) -> Result<(), Failure> {
        Err("it is only listed".into())
    }
}

extern "C" fn register<const WAY: usize>() {
    let trt = tensorrt().unwrap();
    let (creator, sys) = (plugin::creator::<Named<WAY>>(trt).unwrap(), trt.sys());
    let registry = sys.plugin_registry().unwrap();
    // SAFETY: the registry is never deleted, and the creator is never freed.
    unsafe { sys.IPluginRegistry_registerCreator(registry, creator, c"".as_ptr()) }.unwrap();
}

fn loads<const WAY: usize>() -> Outcome {
    let (trt, folder) = (tensorrt()?, tempfile::tempdir()?);
    if WAYS[WAY] == "BY_A_LIST" && !trt.sys().has(Method::IPluginRegistry_getAllCreators) {
        return skip("TensorRT 10 or RTX");
    }
    let definitions = [
        format!("-D{}", WAYS[WAY]),
        format!("-DREGISTER={:p}", register::<WAY> as extern "C" fn()),
        format!("-DCREATOR={:p}", plugin::creator::<Named<WAY>>(trt)?),
    ];
    let library = c_library(folder.path(), include_str!("plugin_library.c"), &definitions)?;
    let listed = || -> Outcome<usize> {
        let all = trt.sys().plugin_creators()?.into_iter();
        Ok(all.filter(|it| it.identity().unwrap()[0].to_str() == Ok(WAYS[WAY])).count())
    };
    assert_eq!(listed()?, 0);
    for _ in 0..2 {
        // SAFETY: the library does nothing but register a creator that is never freed.
        let loaded = unsafe { trt.sys().load_plugin_library(&library) };
        if WAYS[WAY] == "NEVER" {
            assert!(loaded.unwrap_err().to_string().contains("registers no new plugin"));
        } else {
            loaded?;
            assert_eq!(listed()?, 1);
        }
    }
    Ok(())
}
