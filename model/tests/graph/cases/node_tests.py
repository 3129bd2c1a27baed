"""Writes ONNX's own tests of single operations into a folder, and prints a JSON line for each.

A line has the test's name and tolerances, and the type, shape and file of each input and output.
A test with strings, sequences or optionals has `null` for those.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases


def describe(value, path):
    if isinstance(value, np.ndarray | np.generic):
        value = onnx.numpy_helper.from_array(np.asarray(value))
    if not isinstance(value, onnx.TensorProto) or value.data_type == onnx.TensorProto.STRING:
        return None
    packed = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(value))
    path.write_bytes(packed.raw_data)
    kind = onnx.TensorProto.DataType.Name(value.data_type)
    return {"type": kind, "shape": list(value.dims), "file": str(path)}


warnings.simplefilter("ignore")
for case in collect_testcases():
    base = Path(sys.argv[1]) / case.name
    onnx.save(case.model, f"{base}.onnx")
    line = {"name": case.name, "model": f"{base}.onnx", "rtol": case.rtol, "atol": case.atol}
    for role, values in zip(["inputs", "outputs"], case.data_sets[0], strict=True):
        line[role] = [describe(it, Path(f"{base}.{role}{i}")) for i, it in enumerate(values)]
    print(json.dumps(line))
