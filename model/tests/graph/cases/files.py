"""Writes models with the official library into the folder that the argument names."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

folder = Path(sys.argv[1])
# A field that no version of ONNX has: number 999, five bytes.
FUTURE = b"\xba\x3e\x05later"


def fill(message, depth):
    """Gives every field of a message a value, as far down as `depth`."""
    for field in message.DESCRIPTOR.fields:
        target = getattr(message, field.name)
        if field.name in ("data_location", "external_data"):
            continue
        if field.message_type:
            if depth:
                fill(target.add() if hasattr(target, "add") else target, depth - 1)
            continue
        value = {field.TYPE_STRING: "", field.TYPE_BYTES: b"\xff"}.get(field.type, 0)
        if hasattr(target, "append"):
            target.extend([value, value])
        else:
            setattr(message, field.name, value)
    message.MergeFromString(FUTURE)


everything = onnx.ModelProto()
fill(everything, 6)
onnx.save(everything, folder / "everything.onnx")

# Constants in each of the typed fields, and not as raw bytes.
kinds = ["FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT16", "INT32", "INT64", "UINT64", "BOOL"]
weights = [helper.make_tensor(kind, getattr(TensorProto, kind), [2], [0, 1]) for kind in kinds]
weights.append(helper.make_tensor("negative", TensorProto.INT8, [2], [0, -1]))
nodes = [helper.make_node("Identity", [weight.name], [f"{weight.name}!"]) for weight in weights]
outputs = [helper.make_tensor_value_info(f"{w.name}!", w.data_type, [2]) for w in weights]
graph = helper.make_graph(nodes, "typed", [], outputs, weights)
onnx.save(
    helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), folder / "typed.onnx"
)

values = np.arange(600, dtype=np.float32)
nodes = [
    helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(values * 2, "c")),
    helper.make_node("Sum", ["x", "w", "c"], ["y"]),
]
x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [600]) for name in "xy")
graph = helper.make_graph(nodes, "external", [x], [y], [numpy_helper.from_array(values, "w")])
model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
(folder / "inner").mkdir()
onnx.save(
    model,
    folder / "inner/external.onnx",
    save_as_external_data=True,
    location="weights.bin",
    convert_attribute=True,
)
(folder / "secret.bin").write_bytes(bytes(8000))
for name, location in [("parent", "../secret.bin"), ("absolute", str(folder / "secret.bin"))]:
    entries = model.graph.initializer[0].external_data
    next(entry for entry in entries if entry.key == "location").value = location
    (folder / f"inner/{name}.onnx").write_bytes(model.SerializeToString())
