//! Plugins in a build: making one for a layer, the parser's errors, and the cache's key.

use std::ffi::CString;
use std::fs::File;
use std::io::Read;

use nvinfer_model::Model;
use nvinfer_sys::plugin::{Creator, Made};
use sha2::{Digest, Sha256};

use super::fields::RawFields;
use super::registry::{self, whereabouts};
use super::{FieldInfo, FieldType, Fields, Id, stored};
use crate::error::{Error, ParserError, Result};
use crate::trt::{Symptom, TensorRt, attempt};

/// A plugin for a layer, with the fields that it and its clones may point into.
pub(crate) struct Instance {
    pub plugin: Made,
    _fields: RawFields,
}

impl Instance {
    /// Gives `trace` all that decides what the plugin does.
    pub fn new(
        trt: TensorRt,
        id: &Id,
        fields: &Fields,
        trace: Option<&mut Sha256>,
    ) -> Result<Self> {
        let creator = find(trt, id)?;
        check(fields, &registry::fields(trt, &creator)?).map_err(|reason| id.error(reason))?;
        let given = fields.0.iter().map(|it| (&*it.name, it.field_type, Some(&it.data)));
        let raw = RawFields::new(trt, given).map_err(|reason| id.error(reason))?;
        if let Some(key) = trace {
            identify_one(id, &creator, key);
            key.update(Sha256::digest(stored::write([0; 2], fields)));
        }
        let name = CString::new(&*id.name).expect("the registry has this name");
        // SAFETY: the fields point to what they say, and the result keeps them.
        let plugin =
            attempt("make the plugin", || Ok(unsafe { creator.create(&name, &raw.list)? }));
        match plugin {
            Err(Error::TensorRt { messages, .. }) if messages.is_empty() => {
                Err(id.error("it refused its fields, and gave no reason"))
            }
            Err(Error::TensorRt { messages, .. }) => Err(id.error(messages.join("\n  "))),
            plugin => Ok(Instance { plugin: plugin?, _fields: raw }),
        }
    }
}

fn find(trt: TensorRt, id: &Id) -> Result<Creator> {
    let look = || trt.creators().map(|all| all.into_iter().find(|(found, _)| found == id));
    let mut found = look()?;
    // NVIDIA's plugins bring cuDNN and cuBLAS along, so they are loaded only now.
    if found.is_none() && trt.load_stock_plugins().is_ok() {
        found = look()?;
    }
    let missing =
        || id.error(format!("it is not registered: {}", whereabouts(trt, Some(&id.name))));
    found.map(|(_, creator)| creator).ok_or_else(missing)
}

/// Many plugins ignore a name that they do not know, and read a field as what they declared.
fn check(fields: &Fields, declared: &[FieldInfo]) -> Result<(), String> {
    for field in &fields.0 {
        let (name, given, length) = (&field.name, field.field_type, field.data.len());
        match declared.iter().find(|info| info.name == *name) {
            // Some declare nothing, and read their fields all the same.
            None if declared.is_empty() => {}
            None => {
                let known = Vec::from_iter(declared.iter().map(|info| &info.name));
                return Err(format!("it has no field {name:?}; it has {known:?}"));
            }
            Some(info) if ![given, FieldType::Unknown].contains(&info.field_type) => {
                return Err(format!("its field {name:?} is {}, not {given}", info.field_type));
            }
            Some(info) if length < info.length && given != FieldType::Text => {
                return Err(format!("its field {name:?} has {} values, not {length}", info.length));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// The names under which the parser finds a plugin now.
pub(crate) fn names(trt: TensorRt) -> Result<Vec<String>> {
    if !trt.capabilities().plugins {
        return Ok(Vec::new());
    }
    Ok(trt.creators()?.into_iter().map(|(id, _)| id.name).collect())
}

/// Says why the parser had no plugin for a node.
pub(crate) fn explain_parse(trt: TensorRt, errors: &mut [ParserError]) {
    for error in errors.iter_mut() {
        let name = error.node.as_ref().map(|(_, operation)| operation.as_str());
        if Symptom::MissingPlugin.is_in(&[&error.message]) {
            error.message += &format!(" ({})", whereabouts(trt, name));
        } else if !trt.capabilities().plugins && Symptom::UnknownOperation.is_in(&[&error.message])
        {
            error.message += &format!(" (if it is a plugin: {})", whereabouts(trt, name));
        }
    }
}

/// Adds to `key` the stock library's size and first page, which has its build ID. That takes no
/// loading, and is the same whether or not its plugins are in the registry yet.
pub(crate) fn identify_stock(trt: TensorRt, key: &mut Sha256) {
    let (path, mut page) = (trt.sys().stock_plugins_path(), Vec::new());
    if trt.capabilities().plugins
        && path.is_absolute()
        && let Ok(file) = File::open(path)
        && let Ok(metadata) = file.metadata()
        && file.take(4096).read_to_end(&mut page).is_ok()
    {
        key.update(metadata.len().to_le_bytes());
        key.update(page);
    }
}

/// Adds to `key` the code of the other plugins that a parser may take for `model`, or for any.
pub(crate) fn identify(trt: TensorRt, model: Option<&Model>, key: &mut Sha256) -> Result<()> {
    if !trt.capabilities().plugins {
        return Ok(());
    }
    let operations = model.map(|model| model.summary().operations);
    for (id, creator) in trt.creators()? {
        if operations.as_ref().is_none_or(|all| all.keys().any(|it| may_serve(&id.name, it))) {
            let mut own = Sha256::new();
            if identify_one(&id, &creator, &mut own) {
                key.update(own.finalize());
            }
        }
    }
    Ok(())
}

/// The parser ignores a node's domain, and has `X_TRT` do some standard operations `X`.
fn may_serve(plugin: &str, operation: &str) -> bool {
    let names = [plugin, plugin.strip_suffix("_TRT").unwrap_or(plugin)];
    let mut domains = names.into_iter().filter_map(|name| operation.strip_suffix(name));
    domains.any(|domain| domain.is_empty() || domain.ends_with('.'))
}

/// Whether the plugin's code is any other than NVIDIA's.
fn identify_one(id: &Id, creator: &Creator, key: &mut Sha256) -> bool {
    let mut is_foreign = false;
    key.update(format!("{:?}", [&id.name, &id.version, &id.namespace]));
    creator.identify_code(&mut |bytes| {
        is_foreign = true;
        key.update(bytes);
    });
    is_foreign
}

#[cfg(test)]
mod tests {
    use nvinfer_model::DataType;

    use super::*;

    #[test]
    fn a_plugin_matters_to_the_operations_of_its_name() {
        assert!(may_serve("Maxout", "Maxout") && may_serve("Maxout", "com.acme.Maxout"));
        assert!(may_serve("Clip_TRT", "Clip_TRT") && may_serve("Clip_TRT", "Clip"));
        assert!(!may_serve("Relu", "LeakyRelu") && !may_serve("Maxout", "Max"));
    }

    #[test]
    fn fields_must_be_as_declared() {
        let declared =
            [("size", FieldType::Numbers(DataType::I32), 2), ("any", FieldType::Unknown, 0)].map(
                |(name, field_type, length)| FieldInfo { name: name.into(), field_type, length },
            );
        let fault = |fields: Fields| check(&fields, &declared).err().unwrap_or_default();
        let none = Fields::new;
        assert_eq!(fault(none().with_all("size", &[1, 2, 3]).with_text("any", "")), "");
        assert_eq!(fault(none().with("size", 1)), "its field \"size\" has 2 values, not 1");
        assert_eq!(fault(none().with("size", 1.0)), "its field \"size\" is i32, not f64");
        assert_eq!(fault(none().with("s", 1)), "it has no field \"s\"; it has [\"size\", \"any\"]");
        assert_eq!(check(&none().with("s", 1), &[]), Ok(()));
    }
}
