"""Writes each case of a list as an ONNX file, with inputs and onnxruntime's outputs for them.

A case is a line `## NAME OPSET [NOTE...]` and a graph in ONNX's text syntax. Inputs whose names
start with `w` become random weights. A second graph after a line `--` is the same computation in
opset 13, for old forms that onnxruntime lacks. `NAME.batch.*` holds three runs joined on axis 0.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def random(value, rng):
    tensor = value.type.tensor_type
    shape = [dim.dim_value or 6 for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 4, shape)
    return np.asarray(values).astype(dtype)


def parse(text, opset):
    version = 3 if opset < 9 else 8 if opset < 19 else 10
    header = f'<ir_version: {version}, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    rng = np.random.default_rng(0)
    for value in [value for value in model.graph.input if value.name.startswith("w")]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(random(value, rng), value.name))
        if version > 3:
            model.graph.input.remove(value)
    if not model.functions:
        del model.opset_import[1]
    return model


folder = Path(sys.argv[1])
options = onnxruntime.SessionOptions()
options.log_severity_level = 3
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
for block in sys.argv[2].split("## ")[1:]:
    header, text = block.split("\n", 1)
    name, opset, *notes = header.split()
    print(name, file=sys.stderr)
    text, *modern = text.split("\n--\n")
    model = parse(text, int(opset))
    onnx.save(model, folder / f"{name}.onnx")
    if "refused" in notes:
        continue
    truth = parse(modern[0], 13) if modern else model
    session = onnxruntime.InferenceSession(truth.SerializeToString(), options)
    inputs = [value for value in truth.graph.input if not value.name.startswith("w")]
    names = [value.name for value in truth.graph.output]
    rng = np.random.default_rng(1)
    feeds = [{value.name: random(value, rng) for value in inputs} for _ in range(3)]
    results = [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]
    for kind, runs in [("in", feeds), ("out", results)]:
        np.savez(folder / f"{name}.{kind}.npz", **runs[0])
        joined = {key: np.concatenate([np.atleast_1d(run[key]) for run in runs]) for key in runs[0]}
        np.savez(folder / f"{name}.batch.{kind}.npz", **joined)
