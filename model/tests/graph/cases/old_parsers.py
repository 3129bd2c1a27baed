"""Fails if a file has a form that the parser of TensorRT 8.2 or 8.5 refuses or misreads.

Arguments: VERSION FILE, repeated. This list is kept apart from the lowering's table, as a check on it.
"""

import sys

import onnx

NEITHER = """LayerNormalization GroupNormalization InstanceNormalization RMSNormalization Gelu Mish
CastLike Hardmax Attention RotaryEmbedding IsInf AffineGrid CenterCropPad SplitToSequence SequenceAt
DynamicQuantizeLinear MatMulInteger ConvInteger QLinearConv QLinearMatMul Constant ConstantOfShape
SimplifiedLayerNormalization"""
NOT_82 = "HardSwish Mod GridSample OneHot Xor Trilu Shrink MeanVarianceNormalization"
UNREAD = "start end num_outputs antialias keep_aspect_ratio_policy reduction"
CONSTANT = {"Squeeze": 1, "Unsqueeze": 1, "ReduceSum": 1, "CumSum": 1, "TopK": 1, "Slice": 3}


def faults(graph, is_82, constants):
    constants = constants | {weight.name: weight for weight in graph.initializer}
    yield from (w.name for w in graph.initializer if w.data_type == onnx.TensorProto.UINT8)
    for node in graph.node:
        op, given = (
            node.op_type,
            {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute},
        )
        operand = CONSTANT.get(op, 1 if is_82 and op == "Conv" else 0)
        zero = op.endswith("uantizeLinear") and onnx.numpy_helper.to_array(constants[node.input[2]])
        if (
            node.domain
            or op in (NEITHER + " " + NOT_82 * is_82).split()
            or given.keys() & UNREAD.split()
            or node.input[-1] == ""
            or (0 < operand < len(node.input) and node.input[operand] not in constants)
            or (op.startswith("Reduce") and op != "ReduceSum" and len(node.input) > 1)
            or (op.endswith("Pool") and set(given.get("dilations", [1])) != {1})
            or (op == "Pad" and (len(node.input) > 3 or given.get("mode") == b"wrap"))
            or (op == "Einsum" and (b"." in given["equation"] or len(node.input) > 2))
            or (zero is not False and zero.any())
            or (is_82 and (given.get("largest") == 0 or given.get("mode") == b"cubic"))
            or (is_82 and op == "Gemm" and len(node.input) < 3)
        ):
            yield f"{node.name} ({op})"
        for inner in given.values():
            if isinstance(inner, onnx.GraphProto):
                yield from faults(inner, is_82, constants)


for version, path in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    model = onnx.load(path)
    found = list(faults(model.graph, version == "8.2", {}))
    opset = next(opset.version for opset in model.opset_import if not opset.domain)
    assert not found and not model.functions and opset <= {"8.2": 13, "8.5": 17}[version], (
        path,
        found,
    )
