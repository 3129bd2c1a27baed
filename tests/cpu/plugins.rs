//! The registry and the plugins' objects need no GPU. TensorRT-RTX has a registry too, though no layer
//! can use it, so the raw bindings reach our objects through it.

use std::ffi::CString;
use std::sync::Once;

use nvinfer::network::Definition;
use nvinfer::plugin::{self, Failure, FieldType, Fields, Id, Plugin, Run};
use nvinfer::sys::plugin::{Creator, Made};
use nvinfer::sys::{self, PluginField, watch};
use nvinfer::{DataType, Error, TensorRt};
use nvinfer_testkit::{Outcome, Trial, skip, trials};

use crate::common::plugins::{Maxout, Probe, one_node, panic_of, with_plugins, with_stock_plugin};
use crate::common::{assert_error, builder, logs, tensorrt};

pub fn trials() -> Vec<Trial> {
    trials![
        plugin_clones_share_one_value_and_a_stored_one_comes_back,
        plugin_errors_are_reported_and_panics_held,
        plugin_fields_of_another_type_are_not_read,
        plugin_registration_is_listed_and_refuses_a_namesake,
        plugin_stock_ones_are_listed_made_and_stored,
        plugin_libraries_that_cannot_load_say_why,
        plugin_use_is_refused_where_there_are_none,
    ]
}

fn find(trt: TensorRt, id: &Id) -> Outcome<Creator> {
    let wanted = [&id.name, &id.version, &id.namespace].map(|text| CString::new(&**text).unwrap());
    let mut all = trt.sys().plugin_creators()?.into_iter();
    Ok(all.find(|creator| creator.identity().unwrap() == wanted).expect("it is registered"))
}

/// The probe's creator, as TensorRT's registry gives it back.
fn probe_creator(trt: TensorRt) -> Outcome<Creator> {
    static ONCE: Once = Once::new();
    let creator = plugin::creator::<Probe>(trt)?;
    // SAFETY: the creator is for this library, and is never freed.
    ONCE.call_once(|| unsafe { trt.sys().register_creator(creator, c"tests") }.unwrap());
    find(trt, &Id::of::<Probe>())
}

fn errors_of<R>(calls: impl FnOnce() -> R) -> (R, Vec<String>) {
    let (result, logged) = sys::watch_this_thread(calls);
    (result, logged.errors)
}

fn make_probe(trt: TensorRt, plan: &str) -> Outcome<(sys::Result<Made>, Vec<String>)> {
    let (creator, type_) = (probe_creator(trt)?, trt.sys().value("PluginFieldType::kCHAR")?);
    let (data, length) = (plan.as_ptr(), plan.len() as i32);
    let field = PluginField { name: c"plan".as_ptr(), data, type_, length };
    // SAFETY: the field is as it says, and a Rust plugin copies it.
    Ok(errors_of(|| unsafe { creator.create(c"layer", &[field]) }))
}

fn stored(trt: TensorRt, plugin: &Made) -> Outcome<Vec<u8>> {
    let (trt, plugin) = (trt.sys(), plugin.as_v2().unwrap());
    // SAFETY: the plugin is live, and gets the room that it asks for.
    unsafe {
        let mut bytes = vec![0; trt.IPluginV2_getSerializationSize(plugin)?];
        trt.IPluginV2_serialize(plugin, bytes.as_mut_ptr())?;
        Ok(bytes)
    }
}

fn restored(trt: TensorRt, creator: Creator, bytes: &[u8]) -> (sys::Result<Made>, Vec<String>) {
    let (trt, creator, name) = (trt.sys(), creator.as_v1().unwrap(), c"layer".as_ptr());
    // SAFETY: the creator is live, and returns null or a new plugin.
    errors_of(|| unsafe {
        let made = trt.IPluginCreator_deserializePlugin(creator, name, bytes.as_ptr(), bytes.len());
        Made::from_v2(trt, made?)
    })
}

fn initialize(trt: TensorRt, plugin: &Made) -> (i32, Vec<String>) {
    errors_of(|| {
        // SAFETY: the plugin is live.
        unsafe { trt.sys().IPluginV2_initialize(plugin.as_v2().unwrap()) }.unwrap()
    })
}

fn plugin_clones_share_one_value_and_a_stored_one_comes_back() -> Outcome {
    let (trt, plan) = (tensorrt()?, "cloned");
    let first = make_probe(trt, plan)?.0?;
    // SAFETY: the plugin is live, and its clone is new.
    let clone =
        unsafe { Made::from_v2(trt.sys(), trt.sys().IPluginV2_clone(first.as_v2().unwrap())?)? };
    let mut bytes = stored(trt, &first)?;
    drop(first);
    assert_eq!((Probe::live(plan), initialize(trt, &clone).0), (1, 0));
    assert_eq!(stored(trt, &clone)?, bytes);

    let creator = probe_creator(trt)?;
    let again = restored(trt, creator, &bytes).0?;
    assert_eq!((Probe::live(plan), stored(trt, &again)?), (2, bytes.clone()));
    drop((clone, again));

    let (made, errors) = restored(trt, creator, &bytes[..bytes.len() - 1]);
    assert!(made.is_err() && errors[0].contains("is damaged"), "{errors:?}");
    // The number of inputs that it was built with.
    bytes[16] = 3;
    let (made, errors) = restored(trt, creator, &bytes);
    assert!(made.is_err() && errors[0].contains("was built with 3 inputs"), "{errors:?}");
    assert_eq!(Probe::live(plan), 0);
    Ok(())
}

fn plugin_errors_are_reported_and_panics_held() -> Outcome {
    let trt = tensorrt()?;
    for (plan, text) in [
        ("error in new", "Probe (version 2): cannot be made: error in new"),
        ("error in output_count", "no layer can have 1 inputs and 0 outputs"),
    ] {
        let (made, errors) = make_probe(trt, plan)?;
        assert!(made.is_err() && errors[0].ends_with(text), "{errors:?}");
        assert_eq!(Probe::live(plan), 0);
    }
    for plan in ["panic in new", "panic in output_count"] {
        assert_eq!(panic_of(|| make_probe(trt, plan)), plan);
        assert_eq!(Probe::live(plan), 0);
    }
    let (status, errors) = initialize(trt, &make_probe(trt, "error in load")?.0?);
    assert!(status == 0 && errors[0].ends_with("its kernels: error in load"), "{errors:?}");
    let plugin = make_probe(trt, "panic in load")?.0?;
    assert_eq!(panic_of(|| initialize(trt, &plugin)), "panic in load");

    let plugin = make_probe(trt, "panic in drop")?.0?;
    let (_, logged) = logs::collect(|| watch(|| drop(plugin)));
    assert!(logged[0].ends_with("Probe panicked as it was dropped"), "{logged:?}");
    assert_eq!(Probe::live("panic in drop"), 0);
    Ok(())
}

fn plugin_fields_of_another_type_are_not_read() -> Outcome {
    let trt = tensorrt()?;
    let (creator, type_) = (probe_creator(trt)?, trt.sys().value("PluginFieldType::kFLOAT16")?);
    let field = PluginField { name: c"plan".as_ptr(), data: [0].as_ptr(), type_, length: i32::MAX };
    // SAFETY: a Rust plugin does not read this field, which is what is tested.
    let (made, errors) = errors_of(|| unsafe { creator.create(c"layer", &[field]) });
    assert!(made.is_err() && errors[0].ends_with("\"plan\" is f16, not text"), "{errors:?}");
    Ok(())
}

/// Defines a plugin that is only ever registered.
macro_rules! idle {
    ($type:ident, $name:literal, $field:expr) => {
        struct $type;

        impl Plugin for $type {
            const NAME: &str = $name;
            const FIELDS: &[(&str, FieldType)] = &[("k", FieldType::Numbers($field))];
            type Kernels = ();

            fn new(_: &Fields) -> Result<Self, Failure> {
                Ok($type)
            }

            fn load(&self) -> Result<(), Failure> {
                Ok(())
            }

            fn enqueue(&self, (): &(), _: &Run) -> Result<(), Failure> {
                Ok(())
            }
        }
    };
}

fn plugin_registration_is_listed_and_refuses_a_namesake() -> Outcome {
    idle!(Namesake, "Maxout", DataType::F32);
    idle!(Unsigned, "Unsigned", DataType::U32);
    idle!(Cut, "Cut\0short", DataType::F32);
    let trt = with_plugins()?;
    trt.register_plugin::<Maxout>()?;
    trt.register_plugin::<Maxout>()?;
    assert_error(trt.register_plugin::<Namesake>(), &["Maxout (version 1)", "has another"]);
    assert_error(trt.register_plugin::<Unsigned>(), &["\"k\" is u32, which no field can be"]);
    assert_error(trt.register_plugin::<Cut>(), &["NUL"]);
    let ours = Vec::from_iter(trt.plugins()?.into_iter().filter(|it| it.id.name == "Maxout"));
    let fields = [serde_json::json!({"name": "scale", "type": "f32", "length": 0})];
    assert_eq!(
        serde_json::to_value(ours)?,
        serde_json::json!([{"name": "Maxout", "version": "1", "namespace": "", "fields": fields}])
    );
    Ok(())
}

fn plugin_stock_ones_are_listed_made_and_stored() -> Outcome {
    let (trt, id) = (with_stock_plugin("LReLU_TRT")?, Id::from("LReLU_TRT"));
    let info = trt.plugins()?.into_iter().find(|info| info.id == id).unwrap();
    let fields = Vec::from_iter(info.fields.iter().map(|it| (&*it.name, it.field_type, it.length)));
    assert_eq!(fields, [("negSlope", FieldType::Numbers(DataType::F32), 1)]);

    let (creator, slope) = (find(trt, &id)?, 0.25_f32);
    let (data, type_) = ((&raw const slope).cast(), trt.sys().value("PluginFieldType::kFLOAT32")?);
    let field = PluginField { name: c"negSlope".as_ptr(), data, type_, length: 1 };
    // SAFETY: the field is as it says, and outlives the plugin.
    let bytes = stored(trt, &unsafe { creator.create(c"layer", &[field])? })?;
    assert!(bytes.starts_with(&slope.to_ne_bytes()));
    assert_eq!(stored(trt, &restored(trt, creator, &bytes).0?)?, bytes);
    Ok(())
}

fn plugin_libraries_that_cannot_load_say_why() -> Outcome {
    let (trt, folder) = (with_plugins()?, tempfile::tempdir()?);
    let text = folder.path().join("libtext.so");
    std::fs::write(&text, "a download that went wrong")?;
    // SAFETY: none of these is code.
    unsafe {
        assert_error(trt.load_plugins(&text), &["cannot load", "libtext.so"]);
        assert_error(trt.load_plugins(folder.path().join("gone.so")), &["gone.so", "No such file"]);
        assert_error(trt.load_plugins(""), &["not a file's name"]);
    }
    Ok(())
}

fn plugin_use_is_refused_where_there_are_none() -> Outcome {
    let trt = tensorrt()?;
    if trt.capabilities().plugins {
        return skip("TensorRT-RTX");
    }
    let words = ["has no plugins; the versions that have it: 8.2 to 11.4"];
    let definition = Definition::new(|net| {
        let x = net.input("x", DataType::F32, &[1, 4])?;
        net.output("y", net.plugin("LReLU_TRT", &[x], &Fields::new())?[0])
    });
    for error in [
        assert_error(trt.plugins(), &words),
        assert_error(trt.load_stock_plugins(), &words),
        assert_error(trt.register_plugin::<Maxout>(), &words),
        // SAFETY: there is no such file.
        assert_error(unsafe { trt.load_plugins("/gone.so") }, &words),
        assert_error(builder()?.build_plan(&definition), &words),
    ] {
        assert!(matches!(error, Error::Unsupported { .. }), "{error:?}");
    }
    let model = one_node("LReLU_TRT", [[1, 4]; 2], &[("negSlope", 0.5)]);
    assert_error(builder()?.build_plan(&model), &["LReLU_TRT", words[0]]);
    Ok(())
}
