//! Well-known networks, built from their published weights.

use safetensors::{Dtype, SafeTensors};

use crate::{DataType, Error, GraphBuilder, Model, Result, Tensor, Value, Window};

const CLASSES: usize = 1000;
const FEATURES: usize = 512;

/// ResNet-18, from the `model.safetensors` of timm's `resnet18.a1_in1k` or of any other
/// `resnet18` with timm's and torchvision's layer names.
///
/// Its input `image` is `[1, 3, 224, 224]`: RGB scaled to 0..1, less ImageNet's mean
/// `[0.485, 0.456, 0.406]`, over its deviation `[0.229, 0.224, 0.225]`. Its output `logits` is
/// `[1, 1000]`. Nodes are named after timm's layers.
pub fn resnet18(weights: &[u8]) -> Result<Model> {
    let mut net = Net::new(weights)?;
    let features = net.features(224, 224)?;
    net.graph.layer("global_pool");
    let pooled = net.graph.op("GlobalAveragePool", [features]);
    let pooled = net.graph.op("Flatten", [pooled]);
    net.graph.layer("fc");
    let weight = net.parameter("fc.weight", &[CLASSES, FEATURES])?;
    let bias = net.parameter("fc.bias", &[CLASSES])?;
    let logits = net.graph.linear(pooled, weight, Some(bias));
    net.graph.output("logits", logits);
    net.graph.finish()
}

/// [`resnet18`] made fully convolutional: its classifier is applied at every position.
///
/// Its input `image` is `[1, 3, height, width]`. Its output `scores` is
/// `[1, 1000, ⌈height / 32⌉, ⌈width / 32⌉]`, whose mean over the positions is the classifier's logits.
pub fn resnet18_fcn(weights: &[u8], height: usize, width: usize) -> Result<Model> {
    if height == 0 || width == 0 {
        let reason = format!("cannot be {height} by {width} pixels");
        return Err(Error::Input { name: "image".to_owned(), reason });
    }
    let mut net = Net::new(weights)?;
    let features = net.features(height, width)?;
    net.graph.layer("fc");
    let weight = net.tensor("fc.weight", &[CLASSES, FEATURES])?;
    let weight = net.graph.constant("fc.weight", weight.reshape([CLASSES, FEATURES, 1, 1])?);
    let bias = net.parameter("fc.bias", &[CLASSES])?;
    let scores = net.graph.conv(features, weight, Some(bias), &Window::new([1, 1]));
    net.graph.output("scores", scores);
    net.graph.finish()
}

struct Net<'a> {
    graph: GraphBuilder,
    weights: SafeTensors<'a>,
}

/// A tensor and the number of its channels.
type Map = (Value, usize);

fn invalid(reason: String) -> Error {
    Error::Format { path: None, expected: "ResNet-18's weights as safetensors", reason }
}

impl<'a> Net<'a> {
    fn new(weights: &'a [u8]) -> Result<Self> {
        let weights = SafeTensors::deserialize(weights).map_err(|e| invalid(e.to_string()))?;
        Ok(Self { graph: GraphBuilder::new(), weights })
    }

    fn features(&mut self, height: usize, width: usize) -> Result<Value> {
        // A deeper ResNet has all of these layers too, and would load and answer nonsense.
        if self.weights.tensor("layer1.2.conv1.weight").is_ok() {
            return Err(invalid("they belong to a deeper ResNet".to_owned()));
        }
        let image = self.graph.input("image", DataType::F32, [1, 3, height, width]);
        let x = self.conv_bn(["conv1", "bn1"], (image, 3), 64, 7, 2)?;
        let x = self.relu("act1", x);
        self.graph.layer("maxpool");
        let mut map = (self.graph.max_pool(x, &window(3, 2)), 64);
        for (stage, channels) in (1..).zip([64, 128, 256, FEATURES]) {
            for block in 0..2 {
                map = (self.block(&format!("layer{stage}.{block}"), map, channels)?, channels);
            }
        }
        Ok(map.0)
    }

    fn block(&mut self, block: &str, input: Map, channels: usize) -> Result<Value> {
        let name = |layer: &str| format!("{block}.{layer}");
        let stride = if input.1 == channels { 1 } else { 2 };
        let x = self.conv_bn([&name("conv1"), &name("bn1")], input, channels, 3, stride)?;
        let x = self.relu(&name("act1"), x);
        let x = self.conv_bn([&name("conv2"), &name("bn2")], (x, channels), channels, 3, 1)?;
        let shortcut = if stride == 1 {
            input.0
        } else {
            self.conv_bn(
                [&name("downsample.0"), &name("downsample.1")],
                input,
                channels,
                1,
                stride,
            )?
        };
        self.graph.layer(&name("add"));
        let sum = self.graph.op("Add", [x, shortcut]);
        Ok(self.relu(&name("act2"), sum))
    }

    fn conv_bn(
        &mut self,
        [conv, norm]: [&str; 2],
        (x, inputs): Map,
        outputs: usize,
        kernel: usize,
        stride: usize,
    ) -> Result<Value> {
        self.graph.layer(conv);
        let weight =
            self.parameter(&format!("{conv}.weight"), &[outputs, inputs, kernel, kernel])?;
        let x = self.graph.conv(x, weight, None, &window(kernel, stride));
        self.graph.layer(norm);
        let [scale, bias, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.parameter(&format!("{norm}.{part}"), &[outputs]));
        Ok(self.graph.batch_norm(x, [scale?, bias?, mean?, variance?], 1e-5))
    }

    fn relu(&mut self, name: &str, x: Value) -> Value {
        self.graph.layer(name);
        self.graph.relu(x)
    }

    fn parameter(&mut self, name: &str, shape: &[usize]) -> Result<Value> {
        let tensor = self.tensor(name, shape)?;
        Ok(self.graph.constant(name, tensor))
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let view = self.weights.tensor(name).map_err(|_| invalid(format!("{name} is missing")))?;
        if view.shape() != shape {
            return Err(invalid(format!("{name} is {:?}, not {shape:?}", view.shape())));
        }
        let data_type = match view.dtype() {
            Dtype::F32 => DataType::F32,
            Dtype::F16 => DataType::F16,
            Dtype::BF16 => DataType::BF16,
            other => return Err(invalid(format!("{name} holds {other:?}"))),
        };
        Tensor::from_bytes(data_type, shape, view.data())?.cast(DataType::F32)
    }
}

fn window(kernel: usize, stride: usize) -> Window {
    Window::new([kernel; 2]).strides([stride; 2]).pads([kernel / 2; 2], [kernel / 2; 2])
}
