"""Checks ONNX files and runs them on the CPU. Arguments: MODEL INPUTS.npz OUTPUTS.npz, repeated."""

import sys
import zipfile

import numpy as np
import onnx
import onnxruntime


def run(model: str, inputs: str, outputs: str) -> None:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    # The oracle runs the graph as it is written.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    given = np.load(inputs)
    names = [value.name for value in session.get_inputs()]
    feed = {name: given[name if name in given else f"in/{name}"] for name in names}
    # np.savez cannot store an array that is named like one of its own parameters.
    with zipfile.ZipFile(outputs, "w") as archive:
        for value, array in zip(session.get_outputs(), session.run(None, feed), strict=True):
            with archive.open(f"{value.name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array))


for start in range(1, len(sys.argv), 3):
    print(sys.argv[start], file=sys.stderr)
    run(*sys.argv[start : start + 3])
