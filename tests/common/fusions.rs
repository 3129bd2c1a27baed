//! Runs of layers that TensorRT fuses, where a wrong kernel would go unnoticed.

use nvinfer::model::{Value, Window};
use nvinfer::network::{self, Activation, Binary, Definition, Network, Operand, Scaling, Unary};
use nvinfer::{DataType, GraphBuilder, Model, Result, Tensor, f16};

use super::models::noise;

pub const ENDINGS: [&str; 5] =
    ["relu, scale", "relu, batch norm", "batch norm, relu", "gelu, scale", "tanh gelu, scale"];

fn step(graph: &mut GraphBuilder, y: Value, step: &str, channels: &[usize]) -> Value {
    let mut with = |operation, x, scalar| {
        let scalar = graph.scalar(scalar);
        graph.op(operation, [x, scalar])
    };
    let curve = match step {
        "relu" => return graph.relu(y),
        "scale" => {
            let factors = graph.constant("factors", noise(channels, 4, 1.0));
            return graph.op("Mul", [y, factors]);
        }
        "batch norm" => {
            let parameters =
                [5, 6, 7, 8].map(|seed| graph.constant("p", noise(&channels[..1], seed, 1.0)));
            return graph.batch_norm(y, parameters, 2.0);
        }
        "gelu" => {
            let scaled = with("Div", y, 2f32.sqrt());
            graph.op("Erf", [scaled])
        }
        _ => {
            let cube = with("Pow", y, 3.0);
            let cube = with("Mul", cube, 0.044_715);
            let (sum, factor) = (graph.op("Add", [y, cube]), graph.scalar(0.797_884_6));
            let scaled = graph.op("Mul", [sum, factor]);
            graph.op("Tanh", [scaled])
        }
    };
    let [one, half] = [1.0, 0.5].map(|value| graph.scalar(value));
    let gate = graph.op("Add", [curve, one]);
    let gated = graph.op("Mul", [y, gate]);
    graph.op("Mul", [gated, half])
}

/// From `x` through a 1x1 convolution or a dense layer, with a bias, and then `ending`, to `y`.
pub fn biased(conv: bool, ending: &str) -> Model {
    let pixel: &[usize] = if conv { &[1, 1] } else { &[] };
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DataType::F32, if conv { &[1, 256, 8, 8][..] } else { &[8, 256] });
    let weights = graph.constant("weights", noise(&[&[128, 256], pixel].concat(), 2, 0.1));
    let bias = Some(graph.constant("bias", noise(&[128], 3, 1.0)));
    let y = match conv {
        true => graph.conv(x, weights, bias, &Window::new([1, 1])),
        false => graph.linear(x, weights, bias),
    };
    let channels = [&[128], pixel].concat();
    let y = ending.split(", ").fold(y, |y, name| step(&mut graph, y, name, &channels));
    graph.output("y", y);
    graph.finish().unwrap()
}

/// How a definition of the same network is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Layer by layer, with GELU written out.
    ByHand,
    /// The same, with GELU as an activation layer.
    Activations,
    /// Parsed up to the ending's last step, which is added by hand.
    Extended,
}

/// Each ending in each style that differs for it.
pub fn definitions() -> impl Iterator<Item = (&'static str, Style)> {
    let all = [Style::ByHand, Style::Activations, Style::Extended];
    let pairs = ENDINGS.into_iter().flat_map(move |ending| all.map(|style| (ending, style)));
    pairs.filter(|(ending, style)| *style != Style::Activations || ending.contains("gelu"))
}

fn weights(tensor: Tensor, like: network::Value) -> Result<Tensor> {
    if like.data_type()? == DataType::F32 {
        return Ok(tensor);
    }
    Ok(Tensor::new(tensor.shape(), tensor.to_f32()?.into_iter().map(f16::from_f32).collect())?)
}

fn layers<'n>(
    net: &Network<'n, '_>,
    y: network::Value<'n>,
    step: &str,
    style: Style,
) -> Result<network::Value<'n>> {
    let rank = y.shape()?.len();
    let with = |x, operation, scalar: f32| {
        net.binary(
            x,
            operation,
            net.constant(weights(Tensor::new(vec![1; rank], vec![scalar])?, y)?)?,
        )
    };
    let curve = match (step, style) {
        ("relu", _) => return net.activation(y, Activation::Relu),
        ("scale", _) => {
            let factors = weights(noise(&[1, 128, 1, 1][..rank], 4, 1.0), y)?;
            return net.binary(y, Binary::Mul, net.constant(factors)?);
        }
        ("batch norm", _) => {
            let [gain, bias, mean, variance] =
                [5, 6, 7, 8].map(|seed| noise(&[128], seed, 1.0).to_f32().unwrap());
            let scale = Vec::from_iter((0..128).map(|i| gain[i] / (variance[i] + 2.0).sqrt()));
            let shift = Vec::from_iter((0..128).map(|i| bias[i] - mean[i] * scale[i]));
            let [scale, shift] = [scale, shift].map(|values| weights(Tensor::vector(values), y));
            let shape = y.shape()?;
            let image = net.reshape(y, [shape[0], 128, -1, 1])?;
            let scaled =
                net.scale(image, Scaling::Channel(1), scale?, Some(shift?.into()), None)?;
            return net.reshape(scaled, shape);
        }
        ("gelu", Style::Activations) => return net.activation(y, Activation::Gelu),
        (_, Style::Activations) => return net.activation(y, Activation::GeluTanh),
        ("gelu", _) => net.unary(with(y, Binary::Div, 2f32.sqrt())?, Unary::Erf)?,
        _ => {
            let cube = with(with(y, Binary::Pow, 3.0)?, Binary::Mul, 0.044_715)?;
            let scaled = with(net.binary(y, Binary::Add, cube)?, Binary::Mul, 0.797_884_6)?;
            net.activation(scaled, Activation::Tanh)?
        }
    };
    with(net.binary(y, Binary::Mul, with(curve, Binary::Add, 1.0)?)?, Binary::Mul, 0.5)
}

/// The network of [`biased`]. The layers that are added by hand compute in `data_type`.
pub fn defined(
    conv: bool,
    ending: &'static str,
    style: Style,
    data_type: DataType,
) -> Definition<'static> {
    Definition::new(move |net| {
        let mut steps = Vec::from_iter(ending.split(", "));
        let y = if style == Style::Extended {
            net.parse(&biased(conv, steps.remove(0)))?;
            let y = net.value("y")?;
            net.remove_output(y)?;
            net.cast(y, data_type)?
        } else if conv {
            let x = net.cast(net.input("x", DataType::F32, &[1, 256, 8, 8])?, data_type)?;
            let (kernel, bias) = (noise(&[128, 256, 1, 1], 2, 0.1), noise(&[128], 3, 1.0));
            let bias = Some(weights(bias, x)?.into());
            net.convolution(x, weights(kernel, x)?, bias, &network::Window::new())?
        } else {
            let x = net.cast(net.input("x", DataType::F32, &[8, 256])?, data_type)?;
            let kernel = net.constant(weights(noise(&[128, 256], 2, 0.1), x)?)?;
            let product = net.matmul(x, Operand::Matrix, kernel, Operand::Transposed)?;
            net.binary(product, Binary::Add, net.constant(weights(noise(&[1, 128], 3, 1.0), x)?)?)?
        };
        let y = steps.into_iter().try_fold(y, |y, step| layers(net, y, step, style))?;
        net.output("result", net.cast(y, DataType::F32)?)
    })
}
