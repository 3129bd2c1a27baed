//! Slots and callback layouts, from a C++ program in which the compiler matches each listed
//! signature against the headers.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::list::{Kind, Method, Type};
use crate::shell::output;

pub fn run(scratch: &Path, flags: &[String], types: &[Type]) -> Result<String> {
    let (source, program) = (scratch.join("probe.cpp"), scratch.join("probe"));
    fs::write(scratch.join("probe.h"), include_str!("probe.h"))?;
    fs::write(&source, source_text(types))?;
    let compiler = std::env::var_os("CXX").unwrap_or_else(|| "c++".into());
    let options = ["-w", "-O0", "-fno-access-control", "-o"];
    output(Command::new(compiler).args(flags).args(options).arg(&program).arg(&source))?;
    output(&mut Command::new(program))
}

fn source_text(types: &[Type]) -> String {
    let names: String = types.iter().map(declare).collect();
    let classes = types.iter().filter(|type_| matches!(type_.kind, Kind::Class | Kind::Callback));
    let enums = types.iter().filter(|type_| type_.kind == Kind::Enum).map(Type::name);
    let enums =
        enums.map(|name| format!("print(\"size {name}\", exists<{name}> ? 4 : kAbsent);\n"));
    let body: String = classes.map(print_class).chain(enums).collect();
    format!(
        r#"#include "tensorrt.hpp"
#include "probe.h"
{names}
int main() {{
    using namespace probe;
    long most_parser_slots = LONG_MAX;
#ifdef TRT_MAJOR_RTX
    std::printf("version RTX %d.%d\n", NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR);
#elif NV_TENSORRT_MAJOR == 8 && NV_TENSORRT_MINOR == 6 && NV_TENSORRT_PATCH == 0
    // This early-access release orders the plugin registry differently from 8.6.1. Its wheel has a
    // parser that was built before the header got its five methods for flags.
    std::printf("version 8.6.0\n");
    most_parser_slots = 12;
#else
    std::printf("version %d.%d\n", NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR);
#endif
{body}}}
"#
    )
}

/// Makes a type's short name mean the version's own type, or a stand-in where it has none.
fn declare(type_: &Type) -> String {
    let implementation =
        type_.implementation.as_ref().map(|name| format!("nvinfer1::apiv::{name}"));
    let mut text: String =
        [&type_.path].into_iter().chain(&implementation).map(|path| alias(path)).collect();
    if type_.kind == Kind::Enum {
        text += &format!("static_assert(!probe::exists<{0}> || sizeof({0}) == 4);\n", type_.name());
    }
    text
}

/// A qualified name is sought through `using namespace` only if the namespace itself lacks it.
fn alias(path: &str) -> String {
    let (scope, name) = path.rsplit_once("::").unwrap_or_default();
    let in_a_class = scope.rsplit("::").next().is_some_and(|last| last.starts_with('I'));
    let stand_in = format!(
        "namespace absent_{name} {{ struct {name} : probe::Absent {{}}; }}\n\
         namespace {scope} {{ using namespace ::absent_{name}; }}\n"
    );
    format!("{}using {name} = {path};\n", if in_a_class { "" } else { &stand_in })
}

fn print_class(class: &Type) -> String {
    let name = class.name();
    let mut text = String::from("{\nlong known = 0;\n");
    if let Some(implementation) = &class.implementation {
        text += &format!(
            "print(\"implementation {name}\", implementation_offset<{name}, {implementation}>());\n"
        );
    }
    let is_parser = name == "IParser";
    if class.kind == Kind::Class {
        let owner = class.implementation.as_deref().unwrap_or(name);
        let most = if is_parser { "most_parser_slots" } else { "LONG_MAX" };
        text += &format!("print_vtable<{owner}>({most});\n");
    }
    if class.deletable || class.kind == Kind::Callback {
        let find = if is_parser { "parser_deleting_slot" } else { "deleting_slot" };
        text += &format!("print(\"delete {name}\", {find}<{name}>());\n");
    }
    text.extend(class.methods.iter().map(|method| print_method(class, method)));
    if class.kind == Kind::Callback {
        text += &format!("print_callback<{name}>(\"{name}\", known);\n");
    }
    // TensorRT is given a plugin as its base class, and may cast it down.
    if class.kind == Kind::Callback && name.starts_with("IPlugin") {
        text += &format!("print_classes<{name}>(\"{name}\");\n");
    }
    text + "}\n"
}

fn print_method(class: &Type, method: &Method) -> String {
    let owner = class.implementation.as_deref().unwrap_or(class.name());
    let key = format!("{}::{}", class.name(), method.name);
    let name = method.name.split('_').next().unwrap_or_default();
    let mut text = String::from("{\nlong const before = known;\n");
    for signature in &method.signatures {
        let slot =
            format!("Exactly<{signature}>::slot(&std::remove_pointer_t<decltype(self)>::{name})");
        text += &format!(
            "{{ long const slot = find_in<{owner}>([](auto* self) -> decltype({slot}) {{ return {slot}; }});\n\
             print(\"slot {key} {signature}\", slot); known += slot != kAbsent; }}\n"
        );
    }
    // A name that two bases have is ambiguous, which reveals the method whatever its signature.
    text + &format!(
        "struct Named {{ int {name}; }};\n\
         auto const unambiguous = [](auto* self) -> decltype(self->{name}, 0L) {{ return 0; }};\n\
         bool const named = !std::is_invocable_v<decltype(unambiguous), Both<OrAbsent<{owner}>, Named>*>;\n\
         if (named && known == before) fail(\"{key}\", \"has a signature that is not listed\");\n}}\n"
    )
}
