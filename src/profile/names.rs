//! The names of nodes within the name of a fused layer.

/// The separators in a fused layer's name: `a + b`, `a || b`, `PWN(a, PWN(b))`, `2-layer MLP: a -> b`.
const JOINS: [&str; 5] = [" + ", " || ", ", ", " -> ", ")"];
const OPENINGS: [&str; 2] = ["PWN(", "2-layer MLP: "];
/// A layer that the parser added, as in `(Unnamed Layer* 7) [Shuffle]`.
const UNNAMED: &str = "(Unnamed Layer* ";

/// The parts of a name from TensorRT 8, or of a layer outside the compiler in later versions.
/// A `known` name is kept whole, whatever it holds.
pub(super) fn parts(name: &str, known: impl Fn(&str) -> bool) -> Vec<&str> {
    let (mut rest, mut parts) = (without_profile(name), Vec::new());
    while !rest.is_empty() {
        let is_end = |&at: &usize| JOINS.iter().any(|join| rest[at..].starts_with(join));
        let starts = rest.char_indices().skip(1).map(|(at, _)| at);
        let ends: Vec<usize> = starts.filter(is_end).chain([rest.len()]).collect();
        let syntax = JOINS.iter().chain(&OPENINGS).find(|syntax| rest.starts_with(**syntax));
        let (length, is_name) = match (ends.iter().rfind(|&&end| known(&rest[..end])), syntax) {
            (Some(&end), _) => (end, true),
            (None, Some(syntax)) => (syntax.len(), false),
            _ if rest.starts_with(UNNAMED) => {
                (rest.find(']').map_or(rest.len(), |at| at + 1), false)
            }
            _ => (ends[0], true),
        };
        parts.extend(is_name.then_some(&rest[..length]));
        rest = &rest[length..];
    }
    parts
}

/// The first and last node of `{ForeignNode[first...last]}`, a run that a DLA or the compiler has.
pub(super) fn foreign_run(name: &str) -> Option<(&str, &str)> {
    let inside = without_profile(name).strip_prefix("{ForeignNode[")?.strip_suffix("]}")?;
    Some(inside.split_once("...").unwrap_or((inside, inside)))
}

/// The nodes in the inspector's `Metadata`, which is `[ONNX Layer: name]` for each.
pub(super) fn in_metadata(metadata: &str) -> impl Iterator<Item = &str> {
    let entries = metadata.split("[ONNX Layer: ").skip(1);
    let names = entries.filter_map(|entry| Some(&entry[..entry.rfind(']')?]));
    names.map(|name| name.split_once("__gemm_from_").map_or(name, |(name, _)| name))
}

fn without_profile(name: &str) -> &str {
    name.rsplit_once(" [profile ").map_or(name, |(name, _)| name)
}

/// `name` without the compiler's numbering, `_U2_myl0_6`, which changes from build to build.
pub(super) fn without_number<'a>(name: &'a str) -> &'a str {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let before = |name: &'a str, mark| {
        name.rsplit_once(mark).filter(|(_, rest)| is_number(rest)).map(|(name, _)| name)
    };
    before(name, "_myl").map_or(name, |name| before(name, "_U").unwrap_or(name))
}

/// The operations in a name of the compiler's, such as `__myl_CorrAddRelu_myl0_6`.
pub(super) fn compiled_operations(name: &str) -> Option<Vec<&str>> {
    let words = name.strip_prefix("__myl_")?.split('_').next()?;
    let starts = words.match_indices(char::is_uppercase).map(|(at, _)| at).chain([words.len()]);
    Some(starts.collect::<Vec<_>>().windows(2).map(|word| &words[word[0]..word[1]]).collect())
}

/// Whether TensorRT 8 and earlier, or later ones outside the compiler, named a reformat so.
pub(super) fn is_reformat(name: &str) -> bool {
    name.starts_with("Reformatting CopyNode for ")
        || [" input reformatter ", " output reformatter "].iter().any(|words| name.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fused_names_come_apart() {
        for (name, expected) in [
            ("conv1 + bn1 + relu1", "conv1|bn1|relu1"),
            ("a/1x1 + a/relu || a/3x3_reduce + b [profile 1]", "a/1x1|a/relu|a/3x3_reduce|b"),
            ("Conv_0 + PWN(PWN(Sigmoid_1), Mul_2)", "Conv_0|Sigmoid_1|Mul_2"),
            ("PWN(k + (Unnamed Layer* 7) [Shuffle], größe)", "k|größe"),
            ("2-layer MLP: fc1 + relu -> fc2", "fc1|relu|fc2"),
            ("(Unnamed Layer* 3) [Constant]", ""),
        ] {
            assert_eq!(parts(name, |_| false).join("|"), expected);
        }
    }

    #[test]
    fn a_known_name_is_kept_whole() {
        let known = |name: &str| ["a", "a + b", "f(x, y)", "PWN(z)"].contains(&name);
        assert_eq!(
            parts("a + b + PWN(f(x, y), a) || PWN(z)", known),
            ["a + b", "f(x, y)", "a", "PWN(z)"]
        );
        let metadata = "[ONNX Layer: x[0]]\u{1f}[ONNX Layer: a + b]\u{1e}[ONNX Layer: c]";
        assert_eq!(in_metadata(metadata).collect::<Vec<_>>(), ["x[0]", "a + b", "c"]);
    }

    #[test]
    fn the_compilers_names_come_apart() {
        assert_eq!(
            compiled_operations("__myl_CorrAddRelu_myl0_6").unwrap(),
            ["Corr", "Add", "Relu"]
        );
        assert_eq!(compiled_operations("conv1_myl0_2"), None);
        assert_eq!(["conv1_U0_myl0_2", "my_mylar"].map(without_number), ["conv1", "my_mylar"]);
        assert_eq!(foreign_run("{ForeignNode[conv1...pool5]}"), Some(("conv1", "pool5")));
    }
}
