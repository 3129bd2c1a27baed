"""The usual program for a YOLO: OpenCV, NVIDIA's bindings and torchvision's NMS on the GPU.

Prints the median microseconds from a 1080p BGR frame to its boxes on the host, and their number: first
with all preprocessing in OpenCV, and then with the bytes made floats on the GPU.
"""

import ctypes
import importlib
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import batched_nms, box_convert

library, plan, frame_file = map(Path, sys.argv[1:])
is_rtx = "rtx" in library.name
for needed in [library, library.with_name("libtensorrt_onnxparser_rtx.so.1")][: 1 + is_rtx]:
    ctypes.CDLL(str(needed))
trt = importlib.import_module("tensorrt_rtx_bindings" if is_rtx else "tensorrt")

torch.cuda.set_stream(torch.cuda.Stream())
images, output = torch.zeros(1, 3, 640, 640).cuda(), torch.zeros(1, 84, 8400).cuda()
runtime = trt.Runtime(trt.Logger())
engine = runtime.deserialize_cuda_engine(plan.read_bytes())
context = engine.create_execution_context()
context.set_tensor_address("images", images.data_ptr())
context.set_tensor_address("output0", output.data_ptr())


def letterbox(frame: NDArray[np.uint8]) -> Any:
    small = cv2.resize(frame, (640, 360))
    return cv2.copyMakeBorder(small, 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)


def usual(frame: NDArray[np.uint8]) -> Any:
    return torch.from_numpy(cv2.dnn.blobFromImage(letterbox(frame), 1 / 255, swapRB=True))


def tuned(frame: NDArray[np.uint8]) -> Any:
    pixels = torch.from_numpy(cv2.cvtColor(letterbox(frame), cv2.COLOR_BGR2RGB))
    return pixels.cuda().permute(2, 0, 1) / 255


def detect(values: Any) -> Any:
    images.copy_(values)
    assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
    rows = output[0].T
    rows = rows[rows[:, 4:].amax(1) > 0.25]
    scores, classes = rows[:, 4:].max(1)
    boxes = box_convert(rows[:, :4], "cxcywh", "xyxy")
    kept = batched_nms(boxes, scores, classes, 0.7)[:300]
    found = torch.cat([boxes, scores[:, None], classes[:, None]], 1)[kept].cpu().numpy()
    found[:, :4] = ((found[:, :4] - [0, 140] * 2) * 3).clip(0, [1920, 1080] * 2)
    return found


photo = np.fromfile(frame_file, np.uint8).reshape(1080, 1920, 3)
for preprocess in [usual, tuned]:
    times = []
    for frame in [photo.copy() for _ in range(16)] * 20:
        start = time.perf_counter()
        found = detect(preprocess(frame))
        times.append(time.perf_counter() - start)
    print(1e6 * statistics.median(times[40:]), len(found))
