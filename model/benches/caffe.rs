//! The Caffe importer's time and memory against OpenCV's on VGG-16, and its growth with depth.
//!
//! Each import runs in a process of its own, so that its peak memory is its own. Contenders take
//! turns, and each figure is a median. It needs Linux, and for OpenCV `NVINFER_TEST_PYTHON`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use nvinfer_model::Model;
use nvinfer_testkit::{Outcome, Stop, run_python};
use prost::encoding::{WireType, encode_key, encode_varint};

const ROUNDS: usize = 9;

/// Wall seconds, CPU seconds and peak bytes.
type Cost = [f64; 3];

/// Writes a prototxt and its caffemodel, layer by layer.
struct Writer {
    files: [PathBuf; 2],
    text: String,
    weights: BufWriter<File>,
    layers: usize,
}

fn field(number: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(payload.len() as u64, &mut bytes);
    [&bytes, payload].concat()
}

impl Writer {
    fn new(stem: &Path, channels: usize) -> Outcome<Self> {
        let files = ["prototxt", "caffemodel"].map(|extension| stem.with_extension(extension));
        let text = format!("input: \"0\" input_shape {{ dim: [1, {channels}, 224, 224] }}\n");
        Ok(Self { weights: BufWriter::new(File::create(&files[1])?), files, text, layers: 0 })
    }

    fn layer(&mut self, kind: &str, fields: &str, blobs: &[&[usize]]) -> Outcome {
        let (bottom, top) = (self.layers, self.layers + 1);
        self.layers = top;
        self.text += &format!(
            "layer {{ name: \"{top}\" type: \"{kind}\" bottom: \"{bottom}\" top: \"{top}\" {fields} }}\n"
        );
        let mut layer = [field(1, top.to_string().as_bytes()), field(2, kind.as_bytes())].concat();
        for shape in blobs {
            let mut dims = Vec::new();
            shape.iter().for_each(|&dim| encode_varint(dim as u64, &mut dims));
            let values = 0.01_f32.to_le_bytes().repeat(shape.iter().product());
            layer.extend(field(7, &[field(5, &values), field(7, &field(1, &dims))].concat()));
        }
        Ok(self.weights.write_all(&field(100, &layer))?)
    }

    fn convolution(&mut self, inputs: usize, outputs: usize) -> Outcome {
        let fields = format!("convolution_param {{ num_output: {outputs} kernel_size: 3 pad: 1 }}");
        self.layer("Convolution", &fields, &[&[outputs, inputs, 3, 3], &[outputs]])?;
        self.layer("ReLU", "", &[])
    }

    fn finish(mut self) -> Outcome<[PathBuf; 2]> {
        self.weights.flush()?;
        fs::write(&self.files[0], self.text)?;
        Ok(self.files)
    }
}

fn vgg16(folder: &Path) -> Outcome<[PathBuf; 2]> {
    let (mut net, mut channels) = (Writer::new(&folder.join("vgg16"), 3)?, 3);
    for (width, depth) in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)] {
        for _ in 0..depth {
            net.convolution(std::mem::replace(&mut channels, width), width)?;
        }
        net.layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", &[])?;
    }
    for (inputs, outputs, next) in
        [(25_088, 4096, "ReLU"), (4096, 4096, "ReLU"), (4096, 1000, "Softmax")]
    {
        let fields = format!("inner_product_param {{ num_output: {outputs} }}");
        net.layer("InnerProduct", &fields, &[&[outputs, inputs], &[outputs]])?;
        net.layer(next, "", &[])?;
    }
    net.finish()
}

fn chain(folder: &Path, layers: usize) -> Outcome<[PathBuf; 2]> {
    let mut net = Writer::new(&folder.join(format!("chain{layers}")), 4)?;
    while net.layers < layers {
        net.convolution(4, 4)?;
        net.layer("BatchNorm", "", &[&[4], &[4], &[1]])?;
        net.layer("Scale", "scale_param { bias_term: true }", &[&[4], &[4]])?;
    }
    net.finish()
}

/// The number after `label` in one of this process's files under /proc.
fn statistic(file: &str, label: &str) -> Outcome<f64> {
    let text = fs::read_to_string(format!("/proc/self/{file}"))?;
    let number = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(number.unwrap_or_default().parse()?)
}

fn cpu_seconds() -> Outcome<f64> {
    // The kernel brings the figure up to date when the thread stops running.
    thread::sleep(Duration::from_millis(1));
    Ok(statistic("schedstat", "")? / 1e9)
}

fn child(prototxt: &str, caffemodel: &str) -> Outcome {
    let (cpu, start) = (cpu_seconds()?, Instant::now());
    let _model = Model::caffe(prototxt, caffemodel)?;
    let (wall, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds()? - cpu);
    println!("{wall} {cpu} {}", statistic("status", "VmHWM:")? * 1024.0);
    Ok(())
}

fn parse(printed: &str) -> Outcome<Cost> {
    let numbers: Vec<f64> = printed.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    numbers.try_into().map_err(|_| Stop::Fail(format!("a measurement printed {printed:?}")))
}

fn ours(files: &[PathBuf; 2]) -> Outcome<Cost> {
    let mut command = Command::new(env::current_exe()?);
    let output = command.arg("--child").args(files).stderr(std::io::stderr()).output()?;
    parse(&String::from_utf8_lossy(&output.stdout))
}

fn opencv(files: &[PathBuf; 2]) -> Outcome<Cost> {
    parse(&run_python(&["cv2"], include_str!("caffe_opencv.py"), files)?)
}

/// Runs two contenders in turn, prints their medians and ratio, and gives the medians.
fn compare(contenders: [(&str, &dyn Fn() -> Outcome<Cost>); 2]) -> Outcome<[Cost; 2]> {
    let rounds = (0..ROUNDS).map(|_| Ok([contenders[0].1()?, contenders[1].1()?]));
    let rounds: Vec<[Cost; 2]> = rounds.collect::<Outcome<_>>()?;
    let median = |contender: usize, figure: usize| {
        let mut values: Vec<_> = rounds.iter().map(|round| round[contender][figure]).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    let [a, b] = [0, 1].map(|contender| [0, 1, 2].map(|figure| median(contender, figure)));
    println!("\n{:24}{:>10}{:>10}{:>10}", "", "wall ms", "CPU ms", "peak MB");
    for ((name, _), [wall, cpu, peak]) in contenders.into_iter().zip([a, b]) {
        println!("{name:24}{:10.1}{:10.1}{:10.0}", wall * 1e3, cpu * 1e3, peak / 1e6);
    }
    println!("{:24}{:10.2}{:10.2}{:10.2}", "ratio", a[0] / b[0], a[1] / b[1], a[2] / b[2]);
    Ok([a, b])
}

fn main() -> Outcome {
    let arguments: Vec<String> = env::args().collect();
    if let [_, flag, prototxt, caffemodel] = &arguments[..]
        && flag == "--child"
    {
        return child(prototxt, caffemodel);
    }
    let folder = tempfile::tempdir()?;
    let (deep, shallow) = (chain(folder.path(), 20_000)?, chain(folder.path(), 2_000)?);
    compare([("20,000 layers", &|| ours(&deep)), ("2,000 layers", &|| ours(&shallow))])?;

    let files = vgg16(folder.path())?;
    let costs = compare([("VGG-16", &|| ours(&files)), ("VGG-16, OpenCV", &|| opencv(&files))])?;
    let size = fs::metadata(&files[1])?.len() as f64;
    let [ours, theirs] = costs.map(|[_, _, peak]| peak / size);
    println!("peak over the file's {:.0} MB: {ours:.2}, and OpenCV {theirs:.2}", size / 1e6);
    Ok(())
}
