//! Filling and reading TensorRT's registry.

use std::ffi::CString;
use std::path::Path;

use nvinfer_sys::plugin::Creator;
use nvinfer_sys::watch_quietly;

use super::{FieldType, Id, Plugin, creator};
use crate::error::{Error, Result};
use crate::trt::{Symptom, TensorRt, attempt};

/// A plugin in the registry.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Info {
    /// Its name, version and namespace.
    #[serde(flatten)]
    pub id: Id,
    /// The fields that it declares.
    pub fields: Vec<FieldInfo>,
}

/// A field that a plugin declares.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct FieldInfo {
    /// Its name.
    pub name: String,
    /// What it holds.
    #[serde(rename = "type")]
    pub field_type: FieldType,
    /// The least number of values, or 0 if the plugin does not say.
    pub length: usize,
}

fn string(text: CString) -> String {
    text.to_string_lossy().into_owned()
}

fn id(creator: &Creator) -> Result<Id> {
    let [name, version, namespace] = creator.identity()?.map(string);
    Ok(Id { name, version, namespace })
}

pub(super) fn fields(trt: TensorRt, creator: &Creator) -> Result<Vec<FieldInfo>> {
    let describe = |(name, code, length): (CString, i32, i32)| FieldInfo {
        name: string(name),
        field_type: FieldType::from_code(trt, code),
        length: length.try_into().unwrap_or(0),
    };
    Ok(creator.fields()?.into_iter().map(describe).collect())
}

impl TensorRt {
    /// The plugins that are in the registry now, by name. This needs no GPU.
    pub fn plugins(&self) -> Result<Vec<Info>> {
        let describe = |(id, creator)| Ok(Info { id, fields: fields(*self, &creator)? });
        self.creators()?.into_iter().map(describe).collect()
    }

    /// Puts NVIDIA's stock plugins into the registry. A build or a load that needs one does so itself.
    pub fn load_stock_plugins(&self) -> Result<()> {
        self.require_plugins()?;
        attempt("register its stock plugins", || Ok(self.sys().register_stock_plugins()?))
    }

    /// Loads a library of plugins for the life of the process, and puts them into the registry.
    ///
    /// It may register them as it loads, or export `getCreators`, `getPluginCreators` or
    /// `initLibNvInferPlugins`. One that adds nothing is an error, but loading one again is not.
    ///
    /// # Safety
    /// Loading runs the library's code, and so does every later use of its plugins. That code is
    /// sound, and was compiled for this TensorRT.
    pub unsafe fn load_plugins(&self, library: impl AsRef<Path>) -> Result<()> {
        self.require_plugins()?;
        // SAFETY: the caller vouches for the library.
        attempt("register the library's plugins", || unsafe {
            Ok(self.sys().load_plugin_library(library.as_ref())?)
        })
    }

    /// Puts a Rust plugin into the registry, for the life of the process. Do so before building a
    /// network that has it, and before loading its plan. Repeating it does no harm.
    pub fn register_plugin<P: Plugin>(&self) -> Result<()> {
        self.require_plugins()?;
        let (id, ours) = (Id::of::<P>(), creator::<P>(*self)?);
        // `None` if nothing has this identity, and else whether that is ours.
        let holder = || -> Result<_> {
            let found = self.creators()?.into_iter().find(|(found, _)| *found == id);
            Ok(found.map(|(_, creator)| creator.as_v1() == Some(ours)))
        };
        let mut logged = Vec::new();
        if holder()?.is_none() {
            let namespace = CString::new(P::NAMESPACE).expect("the creator has checked it");
            // SAFETY: the creator is made for this version, is `Sync`, and is never freed. If
            // another thread is first, the refusal is no error.
            let register = || unsafe { self.sys().register_creator(ours, &namespace) };
            logged = watch_quietly(register).1.errors;
        }
        match holder()? {
            Some(true) => {
                let mut known = super::foreign::rust_plugins();
                if !known.iter().any(|(trt, it)| trt.path() == self.path() && *it == id) {
                    known.push((*self, id.clone()));
                }
                Ok(())
            }
            Some(false) => Err(id.error("the registry has another of that name and version")),
            None => Err(Error::TensorRt { action: "register the plugin", messages: logged }),
        }
    }

    fn require_plugins(&self) -> Result<()> {
        self.require("plugins", |can| can.plugins)
    }

    pub(super) fn creators(&self) -> Result<Vec<(Id, Creator)>> {
        self.require_plugins()?;
        let all = attempt("list its plugins", || Ok(self.sys().plugin_creators()?))?;
        let all = all.into_iter().filter(|creator| !creator.is_internal());
        let mut all = all.map(|it| Ok((id(&it)?, it))).collect::<Result<Vec<_>>>()?;
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }
}

/// Where a plugin that was not found could come from. `name` is the one that was looked for.
pub(super) fn whereabouts(trt: TensorRt, name: Option<&str>) -> String {
    let (advice, stock) = ("load its library or register it first", trt.load_stock_plugins());
    let all = trt.creators().unwrap_or_default();
    let namesakes = all.iter().filter(|(id, _)| Some(&*id.name) == name);
    let namesakes = Vec::from_iter(namesakes.map(|(id, _)| id.to_string()));
    match stock {
        _ if !namesakes.is_empty() => format!("the registry has {}", namesakes.join(", ")),
        Ok(()) => format!("it is not one of NVIDIA's stock plugins, so {advice}"),
        Err(error @ Error::Unsupported { .. }) => error.to_string(),
        Err(error) => format!("{advice}, unless it is one of NVIDIA's stock plugins: {error}"),
    }
}

/// Adds advice to TensorRT's refusal of a plan whose plugin it did not find.
pub(crate) fn explain_load(trt: TensorRt, mut error: Error) -> Error {
    if let Error::TensorRt { messages, .. } = &mut error
        && Symptom::MissingPlugin.is_in(messages)
    {
        messages.push(format!("if a plugin is missing: {}", whereabouts(trt, None)));
    }
    error
}
