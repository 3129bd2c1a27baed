"""Writes seeded random graphs, with inputs and onnxruntime's outputs. It follows `random_nodes.py`.

Arguments: FOLDER FIRST_SEED COUNT LENGTH. Graph N starts with kind N of the list, round and round,
and goes on with random kinds. Some graphs get dynamic axes, placeholder names and stale inner shapes.
Each is `NAME.onnx` with `NAME.npz`, and its name is printed. A `!` in it marks a kind that is not smooth.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OPTIONS = onnxruntime.SessionOptions()
OPTIONS.log_severity_level = 4
OPTIONS.intra_op_num_threads = 1
OPTIONS.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


def declare(name, array, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


class Graph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.functions, self.feed = [], [], [], {}
        self.count, self.opset = 0, 13

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def input(self, array):
        name = self.name()
        self.feed[name] = array
        return name

    def tensor(self, value):
        """The name of `value`. An array, a list of integers or a float becomes a weight."""
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, self.name()))
        return self.weights[-1].name

    def __call__(self, op, *inputs, outputs=1, **attributes):
        domain, _, op = op.rpartition(".")
        domain = "com.microsoft" if domain == "ms" else domain
        inputs, names = [self.tensor(x) for x in inputs], [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def subgraph(self, inputs, body):
        outer, self.nodes = self.nodes, []
        outputs = [onnx.ValueInfoProto(name=name) for name in body()]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name(), inputs, outputs)

    def model(self, outputs, dims=lambda shape: shape):
        inputs = [declare(name, array, dims(array.shape)) for name, array in self.feed.items()]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid(domain, 1) for domain in ["com.microsoft", "local"]]
        opsets.append(helper.make_opsetid("", self.opset))
        return helper.make_model(
            graph, opset_imports=opsets, functions=self.functions, ir_version=10
        )

    def run(self, name):
        model = self.model([onnx.ValueInfoProto(name=name)]).SerializeToString()
        return onnxruntime.InferenceSession(model, OPTIONS).run(None, self.feed)[0]


def grow(g, kind, x, value):
    """Adds nodes of `kind` after `x`, and gives their result as a picture of floats."""
    y = g("Cast", kind(g, x, value.shape), to=1)
    value = g.run(y)
    if value.ndim != 4:
        shape = ([1] * 4 + list(value.shape))[-3:]
        y, value = g("Reshape", y, [-1, *shape]), value.reshape([-1, *shape])
    if not (1 < value.size < 20000 and np.abs(value).max() < 1e4 and value.std() > 1e-2):
        raise ValueError("the result shows nothing")
    return y, value


def make(seed, length, kinds):
    g, used = Graph(seed), []
    first = kinds[seed % len(kinds)]
    g.opset = g.pick(
        *[opset for opset in [13, 14, 16, 17, 18, 19, 20, 21, 23] if opset >= first.opset]
    )
    value = g.normal(g.pick(1, 2), g.pick(2, 4, 6), g.pick(4, 5, 8), g.pick(6, 7, 8))
    x = g.input(value)
    for _ in range(20 * length):
        kind = (
            g.pick(*[it for it in kinds if it.opset <= g.opset and it.is_smooth]) if used else first
        )
        before = list(g.nodes), list(g.weights), list(g.functions), dict(g.feed)
        try:
            x, value = grow(g, kind, x, value)
        except Exception as error:  # noqa: BLE001 - onnxruntime's errors have no other base
            g.nodes, g.weights, g.functions, g.feed = before
            failure = error
            continue
        used.append(kind.__name__ + "!" * (not kind.is_smooth))
        if len(used) == length:
            break
    if not used:
        raise failure
    naming = g.pick(None, None, ["n", 0, 0, 0], ["n", 0, "h", "w"], ["-1", 0, "-1", "-1"])
    is_first = iter([True])

    def dims(shape):
        if naming and first.may_vary and next(is_first, False):
            return [name or length for name, length in zip(naming, shape, strict=True)]
        return shape

    model = g.model([declare(x, value, [None] * 4)], dims)
    if naming and first.may_vary:
        inferred = onnx.shape_inference.infer_shapes(g.model([declare(x, value, None)])).graph
        for stale in inferred.value_info:
            for dim in stale.type.tensor_type.shape.dim[2:]:
                dim.dim_value += 1
        model.graph.value_info.extend(inferred.value_info)
    arrays = {f"in/{name}": array for name, array in g.feed.items()} | {f"out/{x}": value}
    return f"{seed}-{'-'.join(used)}", model, arrays


def main(kinds):
    folder, first, count, length = Path(sys.argv[1]), *map(int, sys.argv[2:])
    for seed in range(first, first + count):
        name, model, arrays = make(seed, length, kinds)
        onnx.save(model, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **arrays)
        print(name)
