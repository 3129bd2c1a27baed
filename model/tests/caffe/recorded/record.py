"""Runs cases.txt in BVLC Caffe 1.0, and writes results.npz beside it.

For each case that holds its prototxt, its caffemodel, its inputs and Caffe's outputs.
"""

import re
import tempfile
import zlib
from pathlib import Path

import caffe
import numpy as np

HERE = Path(__file__).parent


def prototxt(inputs, lines):
    text = ""
    for name, shape in (given.split(":") for given in inputs):
        text += f'input: "{name}" input_shape {{ dim: [{shape.replace("x", ", ")}] }}\n'
    for index, line in enumerate(lines):
        kind, bottoms, tops, fields = re.fullmatch(r"(\w+)(.*)>(.*);(.*)", line).groups()
        blobs = [f'bottom: "{name}"' for name in bottoms.split()]
        blobs += [f'top: "{name}"' for name in tops.split()]
        text += f'layer {{ name: "l{index}" type: "{kind}" {" ".join(blobs)}{fields} }}\n'
    return text


def record(name, text, folder):
    random = np.random.RandomState(zlib.crc32(name.encode()))
    definition, weights = folder / "net.prototxt", folder / "net.caffemodel"
    definition.write_text(text)
    net = caffe.Net(str(definition), caffe.TEST)
    for layer in net.layers:
        for blob in layer.blobs:
            low = 0.5 if layer.type == "BatchNorm" else -2
            blob.data[...] = random.randint(int(low * 16), 32, blob.data.shape) / 16
    net.save(str(weights))
    arrays = {
        "prototxt": np.frombuffer(definition.read_bytes(), np.uint8),
        "caffemodel": np.frombuffer(weights.read_bytes(), np.uint8),
    }
    for blob in net.inputs:
        data = net.blobs[blob].data
        # Distinct values of few bits: they leave no ties to chance, and compress well.
        order = random.permutation(data.size).reshape(data.shape)
        unit = 2 ** (data.size.bit_length() - 2)
        data[...] = order % 3 if blob == "index" else (order - data.size // 2) / unit
        arrays[f"in/{blob}"] = data.copy()
    for blob, data in net.forward().items():
        arrays[f"out/{blob}"] = data.copy()
    return {f"{name}/{key}": array for key, array in arrays.items()}


def main():
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in (HERE / "cases.txt").read_text().split("\n## ")[1:]:
            heading, *lines = filter(None, case.splitlines())
            name, *inputs = heading.split()
            results.update(record(name, prototxt(inputs, lines), Path(folder)))
    np.savez_compressed(HERE / "results.npz", **results)


main()
