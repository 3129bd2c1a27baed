//! Small uses of each layer, with results that were worked out from the layer's definition.

use nvinfer::DataType::{F16, F32, I8, I32};
use nvinfer::network::*;
use nvinfer::{Element, Error, Result, Tensor};

/// The input of every case: two channels of 2 by 2.
pub const X: [f32; 8] = [1., 2., 3., 4., 5., 6., 7., 8.];
pub const X_SHAPE: [i64; 4] = [1, 2, 2, 2];

pub type Layers = for<'n> fn(&Network<'n, '_>, Value<'n>) -> Result<Value<'n>>;

pub struct Case {
    pub name: &'static str,
    pub shape: &'static [i64],
    pub values: &'static [f32],
    pub layers: Layers,
}

const fn case(
    name: &'static str,
    shape: &'static [i64],
    values: &'static [f32],
    layers: Layers,
) -> Case {
    Case { name, shape, values, layers }
}

pub fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

pub fn floats<'n>(net: &Network<'n, '_>, shape: &[usize], values: &[f32]) -> Result<Value<'n>> {
    net.constant(tensor(shape, values))
}

pub fn ints<'n>(net: &Network<'n, '_>, shape: &[usize], values: &[i32]) -> Result<Value<'n>> {
    net.constant(tensor(shape, values))
}

/// Adds each of `cases` that this version has the layers for, as an output, and gives their names.
pub fn define(net: &Network, cases: &[Case]) -> Result<Vec<&'static str>> {
    let x = net.input("x", F32, &X_SHAPE)?;
    let mut added = Vec::new();
    for case in cases {
        match (case.layers)(net, x) {
            Err(error @ Error::Unsupported { .. }) => println!("skipped {}: {error}", case.name),
            result => {
                let y = result.inspect_err(|_| println!("in the case {}", case.name))?;
                assert_eq!(y.shape()?, case.shape, "{}", case.name);
                net.output(case.name, y)?;
                added.push(case.name);
            }
        }
    }
    Ok(added)
}

/// Whether the sum of `x`, which is 36, is over `limit` decides between `-x` and `x · x`.
fn fork<'n>(net: &Network<'n, '_>, x: Value<'n>, limit: f32) -> Result<Value<'n>> {
    let sum = net.reduce(x, Reduction::Sum, &[0, 1, 2, 3], false)?;
    let over = net.binary(sum, Binary::Greater, floats(net, &[], &[limit])?)?;
    let negate = |x: &[Value<'n>]| Ok(vec![net.unary(x[0], Unary::Neg)?]);
    let square = |x: &[Value<'n>]| Ok(vec![net.binary(x[0], Binary::Mul, x[0])?]);
    Ok(net.if_else(over, &[x], negate, square)?[0])
}

/// Four steps of two inputs, through `gates` gates whose weights and biases are all 1.
fn summing_rnn<'n>(
    net: &Network<'n, '_>,
    x: Value<'n>,
    cell: Cell,
    gates: usize,
) -> Result<Value<'n>> {
    let ones = |count| Weights::from(Tensor::vector(vec![1_f32; count]));
    let gate = Gate { input: ones(2), state: ones(1), input_bias: ones(1), state_bias: ones(1) };
    Ok(net.rnn(net.reshape(x, [1, 4, 2])?, Rnn::new(cell, vec![gate; gates]))?[0])
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("convolution", &[1, 1, 2, 2], &[51.5, 62.5, 73.5, 84.5], |net, x| {
        let kernel = Weights::borrowed([1, 2, 1, 1], &[1_f32, 10.])?;
        net.convolution(x, kernel, Some(Tensor::vector(vec![0.5_f32]).into()), &Window::new())
    }),
    case("grouped", &[1, 2, 1, 2], &[1., 3., 10., 22.], |net, x| {
        let window = Window::new().groups(2).stride([2, 1]).uneven_padding([0, 1], [0, 0]);
        net.convolution(x, tensor(&[2, 1, 1, 2], &[1_f32, 1., 2., 2.]), None, &window)
    }),
    case("deconvolution", &[1, 1, 2, 4], &[1., 5., 2., 6., 3., 7., 4., 8.], |net, x| {
        let kernel = tensor(&[2, 1, 1, 2], &[1_f32, 0., 0., 1.]);
        net.deconvolution(x, kernel, None, &Window::new().stride([1, 2]))
    }),
    case("max_pool", &[1, 2, 1, 1], &[4., 8.], |net, x| net.pooling(x, Pooling::Max, &[2, 2], &Window::new())),
    case("padded_pool", &[1, 2, 1, 2], &[1., 1.5, 3., 3.5], |net, x| {
        net.pooling(x, Pooling::AverageWithPadding, &[2, 2], &Window::new().stride([2, 2]).padding([0, 1]))
    }),
    case("lrn", &X_SHAPE, &[0.5, 0.4, 0.3, 0.23529, 0.19231, 0.16216, 0.14, 0.12308], |net, x| net.lrn(x, 1, 1., 1., 1.)),
    case("clip", &X_SHAPE, &[2., 2., 3., 4., 5., 5., 5., 5.], |net, x| net.activation(x, Activation::Clip { min: 2., max: 5. })),
    case("prelu", &X_SHAPE, &[-2., -4., -6., -8., -15., -18., -21., -24.], |net, x| {
        net.prelu(net.unary(x, Unary::Neg)?, floats(net, &[1, 2, 1, 1], &[2., 3.])?)
    }),
    case("scale", &X_SHAPE, &[3., 5., 7., 9., 14., 17., 20., 23.], |net, x| {
        let shift = Some(tensor(&[2], &[1_f32, -1.]).into());
        net.scale(x, Scaling::Channel(1), tensor(&[2], &[2_f32, 3.]), shift, None)
    }),
    case("select", &X_SHAPE, &[1., 2., 3., 0., 0., 0., 0., 0.], |net, x| {
        let small = net.binary(x, Binary::Less, floats(net, &[1; 4], &[3.5])?)?;
        net.select(small, x, floats(net, &[1; 4], &[0.])?)
    }),
    case("softmax", &X_SHAPE, &[0.1192, 0.1192, 0.8808, 0.8808, 0.1192, 0.1192, 0.8808, 0.8808], |net, x| net.softmax(x, 2)),
    case("mean", &[1, 2], &[2.5, 6.5], |net, x| net.reduce(x, Reduction::Mean, &[2, 3], false)),
    case("cumulative", &[8], &[35., 33., 30., 26., 21., 15., 8., 0.], |net, x| {
        net.cumulative_sum(net.reshape(x, [-1])?, 0, Direction::Reverse, true)
    }),
    case("normalization", &X_SHAPE, &[0., 2., 0., 2., 0., 2., 0., 2.], |net, x| {
        let [scale, bias] = [floats(net, &[1, 1, 1, 2], &[2., 2.])?, floats(net, &[1, 1, 1, 2], &[1., 1.])?];
        net.normalization(x, scale, bias, &[3], 1, 0.75)
    }),
    case("matmul", &[1, 2, 2, 2], &[5., 11., 11., 25., 61., 83., 83., 113.], |net, x| net.matmul(x, Operand::Matrix, x, Operand::Transposed)),
    case("fully_connected", &[1, 1, 1, 1], &[36.], |net, x| net.fully_connected(x, tensor(&[1, 8], &[1_f32; 8]), None)),
    case("transpose", &[1, 2, 2, 2], &[1., 5., 2., 6., 3., 7., 4., 8.], |net, x| net.transpose(x, &[0, 2, 3, 1])),
    case("squeeze", &[2, 2, 1, 2], &X, |net, x| net.unsqueeze(net.squeeze(x, &[0])?, &[2])),
    case("concat", &[9], &[1., 2., 3., 4., 5., 6., 7., 8., 9.], |net, x| net.concat(&[net.reshape(x, [8])?, floats(net, &[1], &[9.])?], 0)),
    case("slice", &[8], &[2., 4., 6., 8., 2., 4., 6., 8.], |net, x| net.slice(net.reshape(x, [8])?, [1], [8], [2], OutOfBounds::Wrap)),
    case("pad", &[1, 2, 1, 3], &[0., 1., 2., 0., 5., 6.], |net, x| net.pad(x, [0, 1], [-1, 0])),
    case("shape", &X_SHAPE, &X, |net, x| {
        let shape = net.shape(x)?;
        net.assert(net.binary(shape, Binary::Equal, shape)?, "a shape is itself")?;
        net.reshape(net.reshape(net.identity(x)?, [8])?, shape)
    }),
    case("cast", &X_SHAPE, &[0., 0., 1., 1., 1., 2., 2., 2.], |net, x| {
        let thirds = net.binary(net.cast(x, I32)?, Binary::Div, ints(net, &[1; 4], &[3])?)?;
        net.cast(thirds, F32)
    }),
    case("reverse", &[2, 4], &[3., 2., 1., 4., 6., 5., 7., 8.], |net, x| {
        net.reverse_sequence(net.reshape(x, [2, 4])?, ints(net, &[2], &[3, 2])?, 0, 1)
    }),
    case("fill", &[2, 2], &[1., 3., 11., 13.], |net, _| {
        net.fill([2, 2], F32, Fill::Linear { start: floats(net, &[], &[1.])?, steps: floats(net, &[2], &[10., 2.])? })
    }),
    case("gather", &[1, 2, 1, 2], &[3., 4., 7., 8.], |net, x| net.gather(x, ints(net, &[1], &[1])?, Gather::Slices(2))),
    case("gather_nd", &[1], &[6.], |net, x| net.gather(x, ints(net, &[1, 4], &[0, 1, 0, 1])?, Gather::Coordinates(0))),
    case("scatter", &[2, 4], &[1., 2., -1., 4., -2., 6., 7., 8.], |net, x| {
        let (at, updates) = (ints(net, &[2, 1], &[2, 0])?, floats(net, &[2, 1], &[-1., -2.])?);
        net.scatter(net.reshape(x, [2, 4])?, at, updates, Scatter::Elements(1))
    }),
    case("top_k", &[2, 2], &[4., 3., 8., 7.], |net, x| Ok(net.top_k(net.reshape(x, [2, 4])?, Rank::Greatest, 2, 1)?[0])),
    case("one_hot", &[1, 1, 3], &[9., 5., 5.], |net, x| {
        let [_, least] = net.top_k(net.reshape(x, [1, 8])?, Rank::Least, 1, 1)?;
        net.one_hot(least, floats(net, &[2], &[5., 9.])?, ints(net, &[], &[3])?, 2)
    }),
    case("resize", &[1, 2, 2, 3], &[1., 1.5, 2., 3., 3.5, 4., 5., 5.5, 6., 7., 7.5, 8.], |net, x| {
        net.resize(x, &Resize::to([1, 2, 2, 3], Interpolation::Linear).coordinates(Coordinates::AlignCorners))
    }),
    case("nearest", &[1, 2, 1, 4], &[1., 1., 2., 2., 5., 5., 6., 6.], |net, x| net.resize(x, &Resize::by([1., 1., 0.5, 2.], Interpolation::Nearest))),
    case("grid_sample", &[1, 2, 1, 1], &[2.75, 6.75], |net, x| {
        net.grid_sample(x, floats(net, &[1, 1, 1, 2], &[0.5, 0.])?, Interpolation::Linear, OutOfBounds::Zero, true)
    }),
    case("quantize", &X_SHAPE, &[0., 3., 3., 3., 6., 6., 6., 9.], |net, x| {
        let scale = floats(net, &[], &[3.])?;
        net.dequantize(net.quantize(x, scale, None, I8)?, scale, None, F32)
    }),
    case("rotary", &X_SHAPE, &[-2., 1., 3., 4., -6., 5., 7., 8.], |net, x| {
        net.rotary_embedding(x, floats(net, &[1, 2, 1], &[0., 1.])?, floats(net, &[1, 2, 1], &[1., 0.])?, None, true)
    }),
    // With keys of zero, each query takes the mean of the values up to its own.
    case("attention", &X_SHAPE, &[1., 2., 2., 3., 5., 6., 6., 7.], |net, x| {
        net.attention(x, floats(net, &[1, 2, 2, 2], &[0.; 8])?, x, Mask::Causal)
    }),
    case("einsum", &[2], &[30., 174.], |net, x| {
        let rows = net.reshape(x, [2, 4])?;
        net.einsum("ij,ij->i", &[rows, rows])
    }),
    // What lies beyond a row's length is cut off, since the headers do not say what it holds.
    case("ragged", &[1, 2, 2], &[0.26894, 0.73106, 0.09003, 0.24473], |net, x| {
        let shares = net.ragged_softmax(net.reshape(x, [1, 2, 4])?, ints(net, &[1, 2, 1], &[2, 3])?)?;
        net.slice(shares, [0; 3], [1, 2, 2], [1; 3], OutOfBounds::Refuse)
    }),
    // Each step adds its two inputs and both biases to the state.
    case("rnn", &[1, 4, 1], &[5., 14., 27., 44.], |net, x| summing_rnn(net, x, Cell::Relu, 1)),
    case("then", &X_SHAPE, &[-1., -2., -3., -4., -5., -6., -7., -8.], |net, x| fork(net, x, 30.)),
    case("otherwise", &X_SHAPE, &[1., 4., 9., 16., 25., 36., 49., 64.], |net, x| fork(net, x, 40.)),
    case("scan", &[4, 2], &[7., 8., 12., 14., 15., 18., 16., 20.], |net, x| {
        let (rows, trips) = (net.new_loop()?, ints(net, &[], &[4])?);
        rows.repeat(trips)?;
        let row = rows.iterate(net.reshape(x, [4, 2])?, 0, Direction::Reverse)?;
        let sum = rows.recurrence(floats(net, &[2], &[0., 0.])?)?;
        let next = net.binary(sum.value(), Binary::Add, row)?;
        rows.set_next(sum, next)?;
        rows.stack(next, 0, trips, Direction::Forward)
    }),
    case("while", &[], &[128.], |net, x| {
        let doubling = net.new_loop()?;
        // From 1 at least, so that it ends whatever `x` holds.
        let most = net.reduce(x, Reduction::Max, &[0, 1, 2, 3], false)?;
        let n = doubling.recurrence(net.binary(most, Binary::Max, floats(net, &[], &[1.])?)?)?;
        doubling.repeat_while(net.binary(n.value(), Binary::Less, floats(net, &[], &[100.])?)?)?;
        doubling.set_next(n, net.binary(n.value(), Binary::Add, n.value())?)?;
        doubling.last(n)
    }),
];

/// Layers that only some versions, GPUs or runtimes can build or run. They have shapes, and no values.
#[rustfmt::skip]
pub const DEFINED_ONLY: &[Case] = &[
    case("non_zero", &[4, -1], &[], |net, x| net.non_zero(x)),
    case("suppression", &[-1, 3], &[], |net, x| {
        let keep = Suppression::new(ints(net, &[], &[2])?, floats(net, &[], &[0.5])?).candidates(2);
        Ok(net.non_max_suppression(net.reshape(x, [1, 2, 4])?, floats(net, &[1, 2, 1], &[0.9, 0.8])?, keep)?[0])
    }),
    case("random", &[3], &[], |net, _| net.fill([3], F32, Fill::Uniform { min: 1., max: 2. })),
    case("gru", &[1, 4, 1], &[], |net, x| summing_rnn(net, x, Cell::Gru, 3)),
    case("dynamic_quantize", &[2, 2], &[], |net, _| {
        let (x, outer) = (net.input("blocks", F32, &[2, 32])?, floats(net, &[], &[1.])?);
        let (fp4, fp8) = (nvinfer::DataType::F4E2M1, nvinfer::DataType::F8E4M3);
        let [_, scales] = net.dynamic_quantize(x, 1, 16, fp4, fp8, Some(outer))?;
        net.dequantize(scales, outer, None, F32)
    }),
    case("kv_cache", &[1, 2, 8, 2], &[], |net, x| {
        net.kv_cache_update(net.input("cache", F32, &[1, 2, 8, 2])?, x, net.input("starts", I32, &[1])?)
    }),
    case("experts", &[1, 2, 4], &[], |net, x| {
        let half = |shape: &[usize]| net.cast(floats(net, shape, &vec![1.; shape.iter().product()])?, F16);
        let experts = Experts::new(half(&[2, 4, 8])?, half(&[2, 4, 8])?, half(&[2, 8, 4])?);
        let tokens = net.cast(net.reshape(x, [1, 2, 4])?, F16)?;
        net.mixture_of_experts(tokens, ints(net, &[1, 2, 1], &[0, 1])?, half(&[1, 2, 1])?, experts)
    }),
    case("collective", &X_SHAPE, &[], |net, x| net.collective(x, Collective::AllReduce(Reduction::Sum), &[0, 1])),
];
