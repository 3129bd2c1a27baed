//! The networks that benchmarks run, each with one input and one output, and buffers for them.

use nvinfer::model::{Value, Window, zoo};
use nvinfer::{
    Context, DataType, Device, DeviceBuffer, Engine, GraphBuilder, ImportOptions, Model, Tensor,
    TensorInfo,
};
use nvinfer_testkit::{Outcome, asset, corpus, relative_error};

/// Values from `-scale` to `scale` with no pattern that a network could notice.
pub fn noise(count: usize, scale: f32) -> Vec<f32> {
    let mixed = |index: usize| (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (0..count)
        .map(|i| ((mixed(i).wrapping_pow(2) >> 16) as u16 as f32 / 32768.0 - 1.0) * scale)
        .collect()
}

/// Random weights that keep the activations near 1.
pub fn weights(graph: &mut GraphBuilder, shape: [usize; 4]) -> Outcome<Value> {
    let scale = (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
    Ok(graph.constant("weights", Tensor::new(shape, noise(shape.iter().product(), scale))?))
}

/// A 3x3 convolution that keeps the size.
pub fn conv(graph: &mut GraphBuilder, x: Value, inputs: usize, outputs: usize) -> Outcome<Value> {
    let kernel = weights(graph, [outputs, inputs, 3, 3])?;
    Ok(graph.conv(x, kernel, None, &Window::new([3, 3]).pads([1, 1], [1, 1])))
}

/// Six convolutions with Tanh, and pooling after every second, on 64x64 pixels.
pub fn small_net(batch: usize) -> Outcome<Model> {
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DataType::F32, [batch, 3, 64, 64]);
    for (index, pair) in [3, 8, 8, 16, 16, 32, 32].windows(2).enumerate() {
        graph.layer(&format!("conv{index}"));
        x = conv(&mut graph, x, pair[0], pair[1])?;
        x = graph.op("Tanh", [x]);
        if index % 2 == 1 {
            x = graph.max_pool(x, &Window::new([2, 2]).strides([2, 2]));
        }
    }
    graph.output("y", x);
    Ok(graph.finish()?)
}

/// One Caffe deconvolution of `shape`, whose other fields are `fields`.
pub fn deconvolution(shape: [usize; 4], fields: &str) -> Outcome<Model> {
    let text = format!(
        "input: 'x' layer {{ name: 'upscore' type: 'Deconvolution' bottom: 'x' top: 'y' \
         convolution_param {{ num_output: {} bias_term: false {fields} }} }}",
        shape[1]
    );
    Ok(Model::from_bytes(text, &ImportOptions::new().input("x", shape).random_weights(1))?)
}

/// FCN-AlexNet's last layer, for a frame of 1280x720.
pub fn upscore(batch: usize) -> Outcome<Model> {
    let fields = "group: 21 kernel_size: 63 stride: 32 weight_filler { type: 'bilinear' }";
    deconvolution([batch, 21, 23, 41], fields)
}

/// A network of the corpus, with random weights.
pub fn deployed(name: &str, shape: [usize; 4]) -> Outcome<Model> {
    with_input(name, "data", shape)
}

fn with_input(name: &str, input: &str, shape: [usize; 4]) -> Outcome<Model> {
    let options = ImportOptions::new().input(input, shape).random_weights(1);
    Ok(Model::open_with(corpus()?.join(format!("caffe/deploy/{name}.prototxt")), &options)?)
}

pub fn openpose() -> Outcome<Model> {
    with_input("openpose_coco", "image", [1, 3, 368, 368])
}

pub fn fcn_alexnet(batch: usize) -> Outcome<Model> {
    deployed("fcn_alexnet", [batch, 3, 720, 1280])
}

pub fn googlenet(batch: usize) -> Outcome<Model> {
    deployed("googlenet", [batch, 3, 224, 224])
}

pub fn resnet18(batch: usize) -> Outcome<Model> {
    let mut model = zoo::resnet18(&std::fs::read(asset("resnet18.safetensors")?)?)?;
    model.set_input_shape("image", &[batch, 3, 224, 224])?;
    Ok(model)
}

fn length(tensor: &TensorInfo) -> usize {
    tensor.fixed_shape().expect("benchmarks have fixed shapes").iter().product()
}

/// A network's input and output on the GPU.
pub struct Buffers {
    names: [String; 2],
    input: DeviceBuffer<f32>,
    output: DeviceBuffer<f32>,
}

impl Buffers {
    pub fn new(device: Device, model: &Model) -> Outcome<Self> {
        let (input, output) = (model.inputs().remove(0), model.outputs().remove(0));
        Ok(Buffers {
            input: DeviceBuffer::from_slice(device, &noise(length(&input), 1.0))?,
            output: DeviceBuffer::zeros(device, length(&output))?,
            names: [input, output].map(|tensor| tensor.name().to_owned()),
        })
    }

    pub fn addresses(&self) -> [u64; 2] {
        [self.input.address(), self.output.address()]
    }

    pub fn run(&mut self, context: &mut Context) {
        let [input, output] = &self.names;
        context.run_into([(input, &self.input)], [(output, &mut self.output)]).unwrap();
    }

    /// A context that has run on these buffers often enough to replay a graph.
    pub fn warm(&mut self, engine: &Engine) -> Outcome<Context> {
        let mut context = engine.context()?;
        (0..2).for_each(|_| self.run(&mut context));
        Ok(context)
    }

    /// Says how far this output is from `other`'s, unless it is too large to be worth fetching.
    pub fn difference(&self, other: &Buffers) -> Outcome<String> {
        if self.output.len() > 1 << 26 {
            return Ok(String::new());
        }
        let error = relative_error(&self.output.to_vec()?, &other.output.to_vec()?);
        Ok(format!("; outputs differ by {error:.1e}"))
    }
}
