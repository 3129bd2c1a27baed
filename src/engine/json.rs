//! The inspector writes some names into its JSON as they are, with their quotes and line breaks.

use serde_json::Value;

/// `json` with each malformed string made well formed.
pub(super) fn repair(json: &str) -> String {
    if is_valid(json) {
        return json.to_owned();
    }
    let (mut lines, mut repaired) = (json.split('\n'), Vec::new());
    while let Some(line) = lines.next() {
        let Some(start) = doubtful_string(line) else {
            repaired.push(line.to_owned());
            continue;
        };
        let (head, mut rest) = (&line[..start], line[start..].to_owned());
        while ending(&rest).is_none()
            && let Some(next) = lines.next()
        {
            rest = rest + "\n" + next;
        }
        let end = ending(&rest).unwrap_or_default();
        repaired.push(format!("{head}{}{end}", escaped(&rest[..rest.len() - end.len()])));
    }
    repaired.join("\n")
}

fn is_valid(json: &str) -> bool {
    serde_json::from_str::<Value>(json).is_ok()
}

/// Where a string's text begins, unless the line is sound as it is. The inspector gives a line to
/// each field, `"Key": "text",`, and to each name in a list: `"Key": ["first"`, then `,"second"`.
fn doubtful_string(line: &str) -> Option<usize> {
    if is_valid(&format!("{{{}}}", line.strip_suffix(',').unwrap_or(line))) {
        return None;
    }
    let text = line.strip_prefix(",\"").or_else(|| {
        let value = line.split_once("\": ")?.1;
        value.strip_prefix('[').unwrap_or(value).strip_prefix('"')
    })?;
    Some(line.len() - text.len())
}

fn ending(text: &str) -> Option<&'static str> {
    ["\",", "\""].into_iter().find(|end| text.ends_with(end))
}

fn escaped(text: &str) -> String {
    if is_valid(&format!("\"{text}\"")) {
        return text.to_owned();
    }
    // TensorRT-RTX does escape control characters, as `\u001f`.
    let escape = |(at, letter): (usize, char)| match letter {
        '\\' if text[at..].starts_with("\\u00") => letter.to_string(),
        '\\' | '"' => format!("\\{letter}"),
        '\0'..' ' => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    text.char_indices().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_in_names_are_escaped() {
        // As RTX 1.6 writes it.
        let json = r#"{
  "Name": "good \"name\"",
  "Weights": {"Type": "Float", "Count": 64},
  "Metadata": "[ONNX Layer: a]\u001f[ONNX Layer: say "x" \ \u001b[31m\u000a]]"
}"#;
        let layer: serde_json::Value = serde_json::from_str(&repair(json)).unwrap();
        assert_eq!(layer["Name"], "good \"name\"");
        assert_eq!(layer["Weights"]["Count"], 64);
        assert_eq!(
            layer["Metadata"],
            "[ONNX Layer: a]\u{1f}[ONNX Layer: say \"x\" \\ \u{1b}[31m\n]]"
        );
    }

    #[test]
    fn names_may_span_lines_and_stand_in_lists() {
        // As 8.5.2 writes it.
        let name = "say \"x\" \\ \u{1b}[31m\n]";
        let json = format!(
            "{{\"Layers\": [{{\n  \"Name\": \"{name}\",\n  \"Kernel\": [3,3]\n}}],\n\
             \"Bindings\": [\"{name}\"\n,\"y\"\n,\"{name}\"\n]}}\n"
        );
        let expected = serde_json::json!({
            "Layers": [{"Name": name, "Kernel": [3, 3]}], "Bindings": [name, "y", name]
        });
        assert_eq!(serde_json::from_str::<Value>(&repair(&json)).unwrap(), expected);
    }
}
