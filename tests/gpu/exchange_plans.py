"""Runs ours.engine in NVIDIA's bindings for RTX, and has them build two plans."""

import ctypes
import importlib
import sys
from pathlib import Path

import numpy as np
import torch

library, folder = map(Path, sys.argv[1:])
ctypes.CDLL(library)
ctypes.CDLL(library.with_name("libtensorrt_onnxparser_rtx.so.1"))
trt = importlib.import_module("tensorrt_rtx_bindings")
logger = trt.Logger()

runtime = trt.Runtime(logger)
engine = runtime.deserialize_cuda_engine((folder / "ours.engine").read_bytes())
context = engine.create_execution_context()
x = torch.from_numpy(np.load(folder / "x.npy")).cuda()
y = torch.zeros(1, 10, device="cuda")
torch.cuda.synchronize()
assert context.execute_v2([x.data_ptr(), y.data_ptr()])
np.save(folder / "y.npy", y.cpu().numpy())

builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(str(folder / "net.onnx"))
plan = builder.build_serialized_network(network, builder.create_builder_config())
(folder / "theirs.engine").write_bytes(bytes(plan))

# No definition of ours makes an output a shape tensor, but other programs' plans have them.
network = builder.create_network(0)
rows = network.add_input("x", trt.float32, (-1, 3))
negated = network.add_unary(rows, trt.UnaryOperation.NEG).get_output(0)
extents = network.add_shape(negated).get_output(0)
negated.name, extents.name = "y", "extents"
network.mark_output(negated)
assert network.mark_output_for_shapes(extents)
config, profile = builder.create_builder_config(), builder.create_optimization_profile()
profile.set_shape("x", (1, 3), (2, 3), (4, 3))
config.add_optimization_profile(profile)
(folder / "shapes.engine").write_bytes(bytes(builder.build_serialized_network(network, config)))
