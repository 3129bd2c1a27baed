//! The flags of trtexec and giexec, turned into those of `trt bench` and `trt build` before clap
//! sees them.

use std::ffi::OsString;

use anyhow::Result;

use crate::failure::usage;

/// Flags that only have another name here.
const RENAMED: [(&str, &str); 9] = [
    ("model", "weights"),
    ("maxBatch", "max-batch"),
    ("minShapes", "min-shape"),
    ("optShapes", "opt-shape"),
    ("maxShapes", "max-shape"),
    ("infStreams", "streams"),
    ("timingCacheFile", "timing-cache"),
    ("avgTiming", "timing-iterations"),
    ("builderOptimizationLevel", "optimization-level"),
];

/// Flags that are repeated, or take trtexec's list of shapes.
const LISTS: [&str; 8] = [
    "shape",
    "input",
    "min-shape",
    "opt-shape",
    "max-shape",
    "min-shapes",
    "opt-shapes",
    "max-shapes",
];

/// Flags that cannot be honoured, and what to do instead.
const REFUSED: [(&str, &str); 13] = [
    ("avgRuns", "the figures are of single runs, so give their number with --iterations"),
    ("percentile", "the median, p90 and p99 are always shown"),
    ("noDataTransfers", "the GPU's time and the throughput never include them"),
    ("dumpProfile", "use `trt profile`"),
    ("exportProfile", "use `trt profile -o FILE.json`"),
    ("exportTimes", "use --json"),
    ("buildOnly", "use `trt build`"),
    ("skipInference", "use `trt build`"),
    ("dumpRefit", "use `trt inspect`"),
    ("timeRefit", "use `trt refit`, which prints its time"),
    ("refitFromOnnx", "use `trt refit`"),
    ("useRuntime", "for the lean runtime, give --tensorrt the path of libnvinfer_lean.so"),
    ("leanDLLPath", "give that library to --tensorrt"),
];

/// Of any other command, only the lists of shapes are changed.
pub fn translate(words: Vec<OsString>) -> Result<Vec<OsString>> {
    let is_command = |word: &OsString| !word.as_encoded_bytes().starts_with(b"-");
    let at = words.iter().skip(1).position(is_command).map_or(0, |at| at + 1);
    Ok(unlisted(match words.get(at).and_then(|word| word.to_str()) {
        Some(command @ ("bench" | "build")) => {
            [&words[..=at], &respelled(command, &words[at + 1..])?].concat()
        }
        _ => words,
    }))
}

/// Repeats each flag whose value is a list, such as `a:1x1,b:1x1`.
fn unlisted(words: Vec<OsString>) -> Vec<OsString> {
    let (mut ours, mut left) = (Vec::new(), words.iter().peekable());
    while let Some(word) = left.next_if(|word| *word != "--") {
        let listed =
            split(word).filter(|(name, _)| LISTS.contains(name)).and_then(|(name, attached)| {
                let value = attached.as_ref().or(left.peek().copied())?.to_str()?;
                let flags =
                    Vec::from_iter(shapes_in(value).into_iter().map(|shape| flag(name, shape)));
                (flags.len() > 1).then_some((flags, attached.is_none()))
            });
        match listed {
            Some((flags, takes_next)) => {
                ours.extend(flags);
                left.next_if(|_| takes_next);
            }
            None => ours.push(word.clone()),
        }
    }
    ours.into_iter().chain(left.cloned()).collect()
}

/// Splits at each comma between two named shapes, and at none within a name or a shape.
fn shapes_in(list: &str) -> Vec<String> {
    let mut shapes: Vec<String> = Vec::new();
    for part in list.split(',') {
        match shapes.last_mut() {
            Some(last) if !(last.contains([':', '=']) && part.contains([':', '='])) => {
                *last = format!("{last},{part}")
            }
            _ => shapes.push(part.trim_start().to_owned()),
        }
    }
    shapes
}

/// A word's flag without its dashes, and what follows `=`.
fn split(word: &OsString) -> Option<(&str, Option<OsString>)> {
    use std::os::unix::ffi::OsStrExt;
    let mut parts = word.as_bytes().strip_prefix(b"--")?.splitn(2, |&byte| byte == b'=');
    let name = str::from_utf8(parts.next()?).ok()?;
    Some((name, parts.next().map(|value| std::ffi::OsStr::from_bytes(value).to_owned())))
}

fn flag(name: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}

fn respelled(command: &str, words: &[OsString]) -> Result<Vec<OsString>> {
    let builds = command == "build";
    let (save, shape) = if builds { ("out", "opt-shape") } else { ("save-engine", "shape") };
    let (words, rest) =
        words.split_at(words.iter().position(|it| it == "--").unwrap_or(words.len()));
    let has =
        |names: &[&str]| words.iter().filter_map(split).any(|(name, _)| names.contains(&name));
    let (mut ours, mut files, mut left) = (Vec::new(), Vec::new(), words.iter());
    while let Some(word) = left.next() {
        let Some((name, attached)) = split(word) else {
            ours.push(word.clone());
            continue;
        };
        let next = || left.next().filter(|next| split(next).is_none()).cloned();
        let is_switch = attached.is_none();
        let value = || match attached.or_else(next).filter(|value| !value.is_empty()) {
            Some(value) => Ok(value),
            None => usage(format!("--{name} needs a value")),
        };
        let find = |table: &[(&str, &'static str)]| {
            table.iter().find(|row| row.0 == name).map(|row| row.1)
        };
        if builds && ["buildOnly", "skipInference"].contains(&name) {
            continue;
        } else if let Some(advice) = find(&REFUSED) {
            return usage(format!("`trt {command}` has no --{name}: {advice}"));
        } else if let Some(renamed) = find(&RENAMED) {
            ours.push(flag(renamed, value()?));
            continue;
        }
        match name {
            // giexec wrote the engine that it built there, and early trtexecs read one.
            "engine" if has(&["deploy", "uff", "onnx"]) => ours.push(flag(save, value()?)),
            "saveEngine" => ours.push(flag(save, value()?)),
            "shapes" => ours.push(flag(shape, value()?)),
            "batch" if builds => ours.push(flag("max-batch", value()?)),
            "deploy" | "uff" | "onnx" | "loadEngine" | "engine" => files.push((name, value()?)),
            "output" => ours.extend(value()?.to_string_lossy().split(',').map(|it| flag(name, it))),
            "uffInput" => ours.push(uff_input(&value()?.to_string_lossy())?),
            "workspace" | "duration" | "warmUp" | "memPoolSize" => {
                ours.push(with_unit(name, &value()?.to_string_lossy())?);
            }
            "noTF32" if is_switch => ours.push("--no-tf32".into()),
            "useSpinWait" if is_switch => ours.push(flag("wait", "spin")),
            "useCudaGraph" if is_switch => ours.push(flag("launch", "graph")),
            "noCudaGraph" if is_switch => ours.push(flag("launch", "enqueue")),
            // These are dealt with below, or ask for what our importers always do.
            "fp16" | "half2" | "int8" | "best" | "uffNHWC" | "explicitBatch" if is_switch => {}
            _ => ours.push(word.clone()),
        }
    }

    let precision = match (has(&["int8", "best"]), has(&["fp16", "half2"])) {
        (true, _) => Some("int8"),
        (_, fp16) => fp16.then_some("fp16"),
    };
    if precision.is_some() && has(&["precision"]) {
        return usage("give either --precision, or trtexec's --fp16 and --int8");
    }
    ours.extend(precision.map(|precision| flag("precision", precision)));
    // trtexec's defaults, for those who use its flags. A plan to keep gets no made-up weights.
    if !builds && has(&["deploy"]) && !has(&["model", "weights", "random-weights"]) {
        ours.push(flag("random-weights", "0"));
    }
    if !builds && has(&["maxBatch"]) && !has(&["batch", "shape", "shapes", "data"]) {
        ours.push(flag("batch", "1"));
    }
    if has(&["uffInput", "uffNHWC"]) && !has(&["uff-order"]) {
        ours.push(flag("uff-order", if has(&["uffNHWC"]) { "native" } else { "nchw" }));
    }
    if let [(first, _), (second, _), ..] = files[..] {
        return usage(format!("--{first} and --{second} each name a network; give one"));
    }
    if rest.is_empty() && !files.is_empty() {
        ours.push("--".into());
    }
    Ok(ours
        .into_iter()
        .chain(rest.iter().cloned())
        .chain(files.into_iter().map(|it| it.1))
        .collect())
}

/// `name,C,H,W`, which leaves out the batch.
fn uff_input(value: &str) -> Result<OsString> {
    match value.split_once(',') {
        Some((name, shape)) => Ok(flag("input", format!("{name}:1,{shape}"))),
        None => usage(format!(
            "--uffInput takes a name and a shape, as in data,3,224,224, not {value:?}"
        )),
    }
}

/// Gives a bare number the unit that it has for trtexec.
fn with_unit(name: &str, value: &str) -> Result<OsString> {
    let (name, value, unit) = match (name, value.strip_prefix("workspace:")) {
        ("duration", _) => (name, value, "s"),
        ("warmUp", _) => ("warm-up", value, "ms"),
        ("workspace", _) => (name, value, "MiB"),
        (_, Some(size)) => ("workspace", size, "MiB"),
        _ => return usage("--memPoolSize takes only workspace:SIZE"),
    };
    // As everywhere, a large bare size can only be bytes.
    let is_bare =
        value.parse().is_ok_and(|number: f64| unit != "MiB" || number < f64::from(1 << 20));
    Ok(flag(name, format!("{value}{}", if is_bare { unit } else { "" })))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours(line: &str) -> String {
        let words = format!("trt {line}").split(' ').map(OsString::from).collect();
        translate(words).map_or_else(
            |error| error.to_string(),
            |words| words[1..].join(std::ffi::OsStr::new(" ")).into_string().unwrap(),
        )
    }

    #[test]
    fn trtexecs_lines_become_ours() {
        for (theirs, expected) in [
            (
                "bench --deploy=a.prototxt --model a.caffemodel --output=p,q --half2 --batch=4",
                "bench --weights=a.caffemodel --output=p --output=q --batch=4 --precision=fp16 -- a.prototxt",
            ),
            (
                "-q bench --deploy a.prototxt --maxBatch=8 --workspace=256 --engine=a.plan",
                "-q bench --max-batch=8 --workspace=256MiB --save-engine=a.plan --random-weights=0 --batch=1 -- a.prototxt",
            ),
            (
                "bench --uff=a.uff --uffInput=in:0,1,28,28 --fp16 --int8 --useSpinWait",
                "bench --input=in:0:1,1,28,28 --wait=spin --precision=int8 --uff-order=nchw -- a.uff",
            ),
            (
                "bench --onnx=a=b.onnx --shapes=x:2x3,y:2 --warmUp=50 --duration=2 --memPoolSize=workspace:1G",
                "bench --shape=x:2x3 --shape=y:2 --warm-up=50ms --duration=2s --workspace=1G -- a=b.onnx",
            ),
            ("bench --loadEngine=a.plan --iterations=5", "bench --iterations=5 -- a.plan"),
            ("bench --workspace 268435456 -- --fp16", "bench --workspace=268435456 -- --fp16"),
            (
                "build --onnx=a.onnx --fp16 --shapes=x:2 --saveEngine=a.plan --skipInference",
                "build --opt-shape=x:2 --out=a.plan --precision=fp16 -- a.onnx",
            ),
            (
                "run a --min-shape a:1x1,'b:0':[1,2],c=3 --max-shape=d,e:1,2",
                "run a --min-shape=a:1x1 --min-shape='b:0':[1,2] --min-shape=c=3 --max-shape=d,e:1,2",
            ),
            ("run bench --fp16", "run bench --fp16"),
        ] {
            assert_eq!(ours(theirs), expected);
        }
    }
}
