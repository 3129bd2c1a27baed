"""The kinds of node that `random_graphs.py` makes graphs of.

Each takes the graph, a tensor `x` of floats and its shape `s`, which has four axes, and gives a
tensor. One that onnxruntime refuses is tried again with other choices.
"""

import numpy as np
import onnx
from onnx import helper

KINDS = []
LAST = np.iinfo(np.int64).max


def kind(opset=13, is_smooth=True, may_vary=True):
    """A kind that is not smooth would make a jump of a rounding, so it only starts a graph."""

    def register(function):
        function.opset, function.is_smooth, function.may_vary = opset, is_smooth, may_vary
        KINDS.append(function)
        return function

    return register


def reduce(g, op, x, axes, **attributes):
    if g.opset >= 18 or op == "ReduceSum":
        return g(op, x, axes, **attributes)
    return g(op, x, axes=axes, **attributes)


def integers(g, x, to=7):
    return g("Cast", g("Mul", x, 20.0), to=to)


def length(g, x, axis):
    return g("Gather", g("Shape", x), [axis])


def tokens(g, x, s, width=8):
    return g("MatMul", g("Reshape", x, [0, -1, s[3]]), g.normal(s[3], width) * 0.4)


def bytes_of(g, dtype, *shape):
    return g.rng.integers(
        -40 if dtype == np.int8 else 90, 40 if dtype == np.int8 else 160, shape
    ).astype(dtype)


@kind()
def activation(g, x, s):
    newer = [
        op for op, opset in [("HardSwish", 14), ("Mish", 18), ("Gelu", 20)] if g.opset >= opset
    ]
    return g(
        g.pick(
            "Relu", "Tanh", "Erf", "Sigmoid", "Softplus", "Elu", "Softmax", "LogSoftmax", *newer * 3
        ),
        x,
    )


@kind(20)
def tanh_gelu(g, x, s):
    return g("Gelu", g("Celu", x, alpha=g.pick(0.5, 2.0)), approximate="tanh")


@kind(is_smooth=False)
def jumps(g, x, s):
    return g.pick(lambda: g("Shrink", x, bias=0.25), lambda: g("Hardmax", x, axis=g.pick(1, -1)))()


@kind()
def convolution(g, x, s):
    y = g("Conv", x, g("Identity", g.normal(4, s[1], 3, 3) * 0.3), g.normal(4), pads=[1] * 4)
    return g("Add", g("Mul", y, g.normal(4, 1, 1)), g.normal(4, 1, 1))


@kind()
def deconvolution(g, x, s):
    return g("ConvTranspose", x, g.normal(s[1], 1, 8, 8) * 0.3, group=s[1], strides=[4, 4])


@kind()
def computed_kernel(g, x, s):
    groups, step = g.pick(1, 2), {g.pick("strides", "dilations"): g.pick([1, 1], [2, 1])}
    kernel, bias = g.input(g.normal(4, s[1] // groups, 2, 3) * 0.3), g.input(g.normal(4))
    return g(
        "Conv", x, g.pick(kernel, g.feed[kernel]), bias, group=groups, pads=[1, 0, 0, 2], **step
    )


@kind()
def pooling(g, x, s):
    op = g.pick("MaxPool", "AveragePool", "LpPool")
    more = {
        "pads": g.pick([0] * 4, [1] * 4, [1, 0, 0, 1]),
        "strides": g.pick([1, 1], [2, 2], [3, 1]),
    }
    if op == "MaxPool" or g.opset >= 19:
        more |= {"dilations": g.pick([1, 1], [2, 1]), "ceil_mode": g.pick(0, 1)}
    if op == "AveragePool":
        # ONNX and onnxruntime disagree on a dilated window that rounds up and counts its padding.
        more["count_include_pad"] = g.pick(
            0, int(more.get("dilations") != [2, 1] or not more["ceil_mode"])
        )
    return g(op, x, kernel_shape=g.pick([2, 2], [2, 3]), **more)


@kind()
def reduction(g, x, s):
    op = g.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2", "ReduceLogSumExp")
    return g("Sub", x, reduce(g, op, x, g.pick([1], [-1, -2], [2])))


@kind(18)
def no_reduction(g, x, s):
    return g(
        g.pick("ReduceMean", "ReduceSum"),
        x,
        *g.pick([], [np.zeros(0, np.int64)]),
        noop_with_empty_axes=1,
    )


@kind()
def computed_axes(g, x, s):
    axes = g("Neg", g("Reshape", g("Constant", value_int=1), g("Constant", value_ints=[1])))
    return g("CumSum", g("Squeeze", g("Unsqueeze", x, axes), axes), g("Squeeze", axes))


@kind(15)
def shape_range(g, x, s):
    shape = g("Concat", g("Shape", x, end=g.pick(1, -3)), [-1], g("Shape", x, start=-1), axis=0)
    return g("Mul", g("Reshape", x, shape, allowzero=1), g("CastLike", np.int64(2), x))


@kind()
def crop_to_other_axis(g, x, s):
    return g("Slice", x, [0], g.pick(length(g, x, 2), [LAST], [5]), [3])


@kind()
def slices(g, x, s):
    return g.pick(
        lambda: g("Slice", x, [0, 1], [LAST, LAST]), lambda: g("Slice", x, [-1], [-LAST], [2], [-2])
    )()


@kind()
def transposition(g, x, s):
    order = [int(axis) for axis in g.rng.permutation(5)]
    return g("Transpose", g("Unsqueeze", x, [g.pick(0, 2, 4)]), perm=order)


@kind()
def unit_transposition(g, x, s):
    return g(
        "Transpose", g("Unsqueeze", x, [1, 3]), perm=g.pick([0, 3, 2, 1, 4, 5], [1, 0, 2, 4, 5, 3])
    )


@kind()
def flattening(g, x, s):
    return g("Flatten", g("Flatten", x, axis=g.pick(1, 2, -1)), axis=g.pick(0, 1, 2))


@kind(18)
def uneven_split(g, x, s):
    a, _, c = g("Split", x, outputs=3, axis=g.pick(2, -1), num_outputs=3)
    return g.pick(a, c)


@kind()
def padding(g, x, s):
    mode = g.pick("constant", "reflect", "edge", *["wrap"] * (2 * (g.opset >= 19)))
    pads = [1, g.pick(2, -1) if mode == "constant" else 2, 0, 3]
    if g.opset >= 18 and g.pick(0, 1):
        return g("Pad", x, pads, 0.5, [-1, 2], mode=mode)
    return g("Pad", x, [0, 0, *pads[:2], 0, 0, *pads[2:]], 0.5, mode=mode)


@kind(is_smooth=False)
def half_bounds(g, x, s):
    y = g("Clip", g("Cast", x, to=10), np.float16(-0.5), np.float16(1))
    return g("Pad", y, [0, 0, 0, 1, 0, 0, 1, 0], np.float16(3))


@kind(18)
def centre_crop(g, x, s):
    return g("CenterCropPad", x, [g.pick(3, 9), g.pick(4, 11)], axes=[2, -1])


@kind(14)
def triangle(g, x, s):
    y = g.pick(x, g("Reshape", x, [-1, s[2], s[3]]))
    return g("Trilu", y, *g.pick([], [np.int64(1)], [np.int64(-2)]), **g.pick({}, {"upper": 0}))


@kind(14)
def causal_mask(g, x, s):
    shape = g("Concat", length(g, x, 2), length(g, x, 3), axis=0)
    full = g("ConstantOfShape", shape, value=helper.make_tensor("", 1, [1], [-np.inf]))
    return g("Softmax", g("Add", x, g("Trilu", full, np.int64(1))))


@kind(is_smooth=False)
def logic(g, x, s):
    a, b = g("Greater", x, 0.3), g("Less", g("Abs", x), 0.8)
    c = g("Xor", g("IsInf", g("Div", 1.0, g("Relu", x)), detect_negative=g.pick(0, 1)), b)
    return g("Gather", g("Or", g("Equal", a, b), c), [1, 0, 1], axis=1)


@kind(is_smooth=False)
def integer_arithmetic(g, x, s):
    y = integers(g, x, to := g.pick(6, 7))
    number = np.int32 if to == 6 else np.int64
    rest = g("Mod", y, number(g.pick(7, -5)), fmod=g.pick(0, 1) if to == 6 else 0)
    return g(
        "Add", g("Mul", g("Sign", y), rest), g("Pow", g("Abs", g("Div", y, number(4))), number(2))
    )


@kind(is_smooth=False)
def float_remainder(g, x, s):
    return g("Mod", x, g.pick(0.75, -0.5), fmod=1)


@kind(is_smooth=False)
def one_hot(g, x, s):
    labels = g("Sub", g("ArgMax", integers(g, x, 6), axis=1, keepdims=0), np.int64(g.pick(0, 1)))
    return g("OneHot", labels, np.int64(s[1]), np.float32([0.5, 2]), axis=g.pick(1, -1))


@kind(is_smooth=False)
def top_k(g, x, s):
    count = g.pick([3], g("Min", length(g, x, 3), [g.pick(3, 20)]))
    values, indices = g("TopK", x, count, outputs=2, largest=g.pick(0, 1))
    return g("Add", values, g("Cast", indices, to=1))


@kind(14, is_smooth=False)
def byte_arithmetic(g, x, s):
    y = g("Cast", g("Add", g("Mul", g("Tanh", x), 120.0), 128.0), to=2)
    y = g("MaxPool", g("Transpose", y, perm=[0, 1, 3, 2]), kernel_shape=[2, 2])
    return g(g.pick("Add", "Mul", "Sub", "Div"), y, np.uint8(g.pick(3, 200)))


@kind(16)
def scatter_elements(g, x, s):
    axis, shape = g.pick(1, -1), [s[0], g.pick(s[1], 1), g.pick(s[2], 2), g.pick(3, s[3])]
    shape[axis] = g.pick(2, 11)
    how = g.pick("add", "mul", *["max", "min"] * (g.opset >= 18))
    indices = g.input(g.rng.integers(-s[axis], s[axis], shape))
    return g("ScatterElements", x, indices, g.input(g.normal(*shape)), axis=axis, reduction=how)


@kind(may_vary=False)
def overfull_scatter(g, x, s):
    shape = [*s[:3], s[3] + 3]
    return g(
        "ScatterElements", x, g.input(g.rng.integers(0, s[3], shape)), g.normal(*shape), axis=3
    )


@kind(16)
def scatter_blocks(g, x, s):
    how = g.pick("none", "add", "mul", *["max"] * (g.opset >= 18))
    rows = [[0, 1], [0, 0]] if how == "none" else [[0, 1], [-1, 0], [0, 1]]
    return g("ScatterND", x, g.input(np.array(rows)), g.normal(len(rows), *s[2:]), reduction=how)


@kind()
def gather_blocks(g, x, s):
    return g("GatherND", x, g.rng.integers(0, 2, [s[0], 3, 2]), batch_dims=1)


def resize(g, x, s, **more):
    transforms = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
    transforms += ["half_pixel_symmetric"] * (g.opset >= 19)
    sizes = [g.pick(3, 11), g.pick(4, 13)]
    if g.pick(0, 1):
        more["coordinate_transformation_mode"] = g.pick(*transforms, "align_corners")
        if g.opset >= 18 and g.pick(0, 1):
            policy = g.pick("stretch", "not_larger", "not_smaller")
            return g(
                "Resize", x, "", "", sizes, axes=[2, 3], keep_aspect_ratio_policy=policy, **more
            )
        sizes = g("Concat", g("Slice", g("Shape", x), [0], [2]), sizes, axis=0)
        return g("Resize", x, "", np.zeros(0, np.float32), sizes, **more)
    scales = np.float32([1, 1, g.pick(2, 0.5, 1.5), g.pick(3, 0.75)])
    return g(
        "Resize", x, "", scales, "", coordinate_transformation_mode=g.pick(*transforms), **more
    )


@kind()
def linear_resize(g, x, s):
    return resize(g, x, s, mode="linear")


@kind()
def cubic_resize(g, x, s):
    return resize(
        g, x, s, mode="cubic", cubic_coeff_a=g.pick(-0.5, -0.75), exclude_outside=g.pick(0, 1)
    )


@kind(18)
def antialiased_resize(g, x, s):
    return resize(
        g, x, s, mode=g.pick("linear", "cubic"), antialias=1, exclude_outside=g.pick(0, 1)
    )


@kind()
def nearest_resize(g, x, s):
    rounding = g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    return g("Resize", x, "", np.float32([1, 1, 2, g.pick(2, 4)]), nearest_mode=rounding)


@kind()
def scales_from_sizes(g, x, s):
    lengths = g("Cast", g("Slice", g("Shape", x), [2], [4]), to=1)
    scales = g("Concat", np.float32([1, 1]), g("Div", np.float32(s[2:]) * 2, lengths), axis=0)
    return g("Resize", x, "", scales, mode="linear")


def sampling(g, *modes):
    mode = g.pick(*modes)
    mode = mode if g.opset >= 20 or mode == "nearest" else f"bi{mode}"
    return {
        "mode": mode,
        "align_corners": g.pick(0, 1),
        "padding_mode": g.pick("zeros", "border", "reflection"),
    }


@kind(16)
def grid_sample(g, x, s):
    return g(
        "GridSample",
        x,
        g.input(g.normal(s[0], 3, 5, 2)),
        **sampling(g, "linear", "nearest", "cubic"),
    )


@kind(20)
def volume_sample(g, x, s):
    grid = g(
        "AffineGrid",
        g.input(g.normal(s[0], 3, 4) * 0.5),
        [s[0], 1, 2, 3, 4],
        align_corners=g.pick(0, 1),
    )
    return g("GridSample", g("Unsqueeze", x, [1]), grid, **sampling(g, "linear", "nearest"))


@kind(17)
def layer_norm(g, x, s):
    axis = g.pick(-1, 2)
    return g(
        "LayerNormalization",
        x,
        g.normal(*s[axis:]),
        *[g.normal(*s[axis:])] * g.pick(0, 1),
        axis=axis,
    )


@kind(21)
def group_norm(g, x, s):
    return g("GroupNormalization", x, g.normal(s[1]), g.normal(s[1]), num_groups=2)


@kind()
def instance_norm(g, x, s):
    return g("InstanceNormalization", x, g.normal(s[1]), g.normal(s[1]))


@kind(23)
def rms_norm(g, x, s):
    return g("RMSNormalization", x, g.normal(s[3]))


@kind(23)
def attention(g, x, s):
    keys = g.input(g.normal(s[0], g.pick(s[1], s[1] // 2, 1), 5, s[3]))
    mask = g.pick([], [g.normal(s[2], 5)], [np.tri(s[2], 5, 1, dtype=bool)])
    return g(
        "Attention",
        x,
        keys,
        g("Tanh", keys),
        *mask,
        is_causal=g.pick(0, 1),
        softcap=g.pick(0.0, 2.0),
    )


@kind(23)
def rotary(g, x, s):
    positions = g.input(g.rng.integers(0, 9, [s[0], s[2]]))
    y = g("MatMul", x, g.normal(s[3], 8) * 0.4)
    half = g.pick(2, 4)
    tables = g.normal(9, half), g.normal(9, half)
    return g(
        "RotaryEmbedding",
        y,
        *tables,
        positions,
        interleaved=g.pick(0, 1),
        rotary_embedding_dim=2 * half,
    )


@kind()
def einsum(g, x, s):
    equation, *shapes = g.pick(
        ("...ij,jk->...ik", (s[3], 3)),
        ("bcij,kk->bkcj", (3, 3)),
        ("...j,...j", (1, s[2], s[3])),
        ("bcij,jk,kl->bcil", (s[3], 3), (3, 4)),
        ("bcIj,cd->bdIj", (s[1], 3)),
        ("bcij,cd->bdij", (s[1], 3)),
        ("bcij,kc->bkicj", (2, s[1])),
    )
    return g("Einsum", x, *[g.normal(*shape) * 0.4 for shape in shapes], equation=equation)


@kind()
def outer_product(g, x, s):
    return g("MatMul", g("Unsqueeze", x, [4]), g.normal(1, 3))


@kind()
def dense(g, x, s):
    return g(
        "Gemm", g("Flatten", x, axis=3), g.normal(5, s[3]) * 0.4, transB=1, alpha=g.pick(1.0, 0.5)
    )


@kind()
def recurrent(g, x, s):
    op, gates = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, count = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = [g.normal(count, gates * 64, width) * 0.1 for width in [8, 64]]
    y = g("Transpose", tokens(g, x, s), perm=[1, 0, 2])
    y = g(op, y, *weights, "", "", g.normal(count, s[0], 64), hidden_size=64, direction=direction)
    return g("Transpose", y, perm=[2, 1, 0, 3])


@kind(may_vary=False)
def sequence(g, x, s):
    parts = g("SplitToSequence", x, *g.pick([], [np.int64(2)], [[1, s[1] - 1]]), axis=1)
    parts = g(
        "SequenceInsert",
        g("SequenceErase", parts, np.int64(0)),
        g("Neg", g("SequenceAt", parts, np.int64(-1))),
    )
    return g("ConcatFromSequence", parts, axis=1)


@kind()
def function(g, x, s):
    name = f"f{g.name()}"
    text = f"""<domain: "local", opset_import: ["": {g.opset}]> {name} <slope> (a, b) => (c) {{
        d = LeakyRelu<alpha: float = @slope>(a)  e = Softmax(d)  c = Add(e, b) }}"""
    g.functions.append(onnx.parser.parse_function(text))
    return g(f"local.{name}", g(f"local.{name}", x, x, slope=0.3), x)


@kind(is_smooth=False)
def condition(g, x, s):
    total = g("ReduceSum", x, keepdims=0)
    choice = g.pick(g("Greater", total, 0.0), g("Equal", length(g, x, 1), [s[1]]))
    branches = [
        g.subgraph([], lambda inner=inner: [inner(g, x, s)]) for inner in [activation, reduction]
    ]
    return g("If", choice, then_branch=branches[0], else_branch=branches[1])


@kind()
def loop(g, x, s):
    trip, goes_on, state = g.name(), g.name(), g.name()
    kinds = [(trip, 7, []), (goes_on, 9, []), (state, 1, [None] * 4)]
    inputs = [helper.make_tensor_value_info(*it) for it in kinds]
    body = g.subgraph(
        inputs, lambda: [g("Identity", goes_on), g("Add", activation(g, state, s), x)]
    )
    return g("Loop", np.int64(3), np.array(True), x, body=body)


@kind(is_smooth=False)
def quantized_pair(g, x, s):
    zero = g.pick(np.uint8(100), np.uint8(128), np.int8(0), np.int8(-20))
    y = g("DequantizeLinear", g("QuantizeLinear", x, 0.02, zero), 0.02, zero)
    scales = np.abs(g.normal(5)) * 0.01 + 0.001
    weights = g(
        "DequantizeLinear", bytes_of(g, np.int8, s[3], 5), scales, np.zeros(5, np.int8), axis=1
    )
    return g("MatMul", y, weights)


@kind(is_smooth=False)
def quantized_operator(g, x, s):
    step = [2**-5, np.uint8(120)]
    y = g("QuantizeLinear", x, *step)
    kernel = [bytes_of(g, np.uint8, 3, s[1], 1, 1), 2**-7, np.uint8(125)]
    columns = [bytes_of(g, np.uint8, s[3], 4), 2**-7, np.uint8(125)]
    out = [0.0371, np.uint8(110)]
    y = g.pick(
        lambda: g("QLinearConv", y, *step, *kernel, *out, np.int32([900, -40, 7])),
        lambda: g("QLinearMatMul", y, *step, *columns, *out),
        lambda: g(g.pick("ms.QLinearAdd", "ms.QLinearMul"), y, *step, y, *step, *out),
        lambda: g(g.pick("ms.QLinearSigmoid", "ms.QLinearLeakyRelu"), y, *step, *out),
        lambda: g("ms.QLinearConcat", *out, y, *step, y, *step, axis=1),
        lambda: g("ms.QLinearAveragePool", y, *step, *out, kernel_shape=[2, 2]),
        lambda: g(
            "ms.QGemm", g("Flatten", y, axis=3), *step, *columns, np.int32([9, -400, 7, 0]), *out
        ),
    )()
    return g("DequantizeLinear", y, *out)


@kind(is_smooth=False)
def integer_product(g, x, s):
    y, _, zero = g("DynamicQuantizeLinear", x, outputs=3)
    op, shape = g.pick(("ConvInteger", [3, s[1], 2, 2]), ("MatMulInteger", [s[3], 4]))
    return g(
        "Div", g("Cast", g(op, y, bytes_of(g, np.uint8, *shape), zero, np.uint8(125)), to=1), 999.0
    )


@kind()
def packed_weights(g, x, s):
    packed, zeros = [g.rng.integers(0, 256, shape).astype(np.uint8) for shape in [(4, 2, 8), 4]]
    scales = np.abs(g.normal(8)) * 0.05
    return g(
        "ms.MatMulNBits",
        tokens(g, x, s, 32),
        packed,
        scales,
        g.pick("", zeros),
        K=32,
        N=4,
        bits=4,
        block_size=16,
    )


@kind()
def fused_pointwise(g, x, s):
    op = g.pick("BiasGelu", "FastGelu", "Gelu", "QuickGelu")
    return g(f"ms.{op}", x, *[g.normal(s[3])] * (op in ["BiasGelu", "FastGelu"]))


@kind()
def fused_norm(g, x, s):
    y, op = tokens(g, x, s), g.pick("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    y = g(f"ms.{op}", y, g("Tanh", y), *[g.normal(8) for _ in range(g.pick(1, 2))], epsilon=1e-5)
    return g("SimplifiedLayerNormalization", y, g.normal(8))


@kind()
def fused_product(g, x, s):
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    clip = {"activation": "Clip", "activation_params": [-0.5, 1.0]}
    return g.pick(
        lambda: g("ms.FusedConv", x, g.normal(3, s[1], 1, 1), g.normal(3), **clip),
        lambda: g("ms.FusedGemm", g("Flatten", x, axis=3), g.normal(s[3], 4), g.normal(4), **leaky),
        lambda: g("ms.FusedMatMul", x, x, alpha=0.3, **{g.pick("transA", "transB"): 1}),
    )()


@kind()
def fused_attention(g, x, s):
    y, count = tokens(g, x, s), s[1] * s[2]
    lengths = g.rng.integers(1, count, s[0]).astype(np.int32)
    mask = g.pick(None, lengths, (np.arange(count) < lengths[:, None]).astype(np.int32))
    mask, more = (
        "" if mask is None else g.input(mask),
        {"num_heads": 2, "unidirectional": g.pick(0, 1)},
    )
    if g.pick(0, 1):
        return g("ms.Attention", y, g.normal(8, 24) * 0.3, g.normal(24), mask, **more)
    return g("ms.MultiHeadAttention", y, g("Tanh", y), g("Neg", y), g.normal(24), mask, **more)
