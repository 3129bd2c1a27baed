"""onnxruntime with NVIDIA's TensorRT-RTX provider, on host arrays.

latency MODEL              prints the median microseconds of a run
serve MODEL LENGTH...      prints the texts a second that four threads serve, one text a run
"""

import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_nv_tensorrt_rtx as provider

THREADS = 4
SECONDS = 3.0
TEXT_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


def session(model: str, options: dict[str, str]) -> ort.InferenceSession:
    name = provider.get_ep_name()
    ort.register_execution_provider_library(name, provider.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    settings = ort.SessionOptions()
    settings.add_provider_for_devices(devices[:1], options)
    made = ort.InferenceSession(model, sess_options=settings)
    assert made.get_providers()[0] != "CPUExecutionProvider", made.get_providers()
    return made


def latency(model: str) -> float:
    runner = session(model, {})
    port = runner.get_inputs()[0]
    feed = {port.name: np.random.default_rng(0).random(port.shape, np.float32)}
    times = []
    for _ in range(600):
        start = time.perf_counter()
        runner.run(None, feed)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[100:])


def serve(model: str, lengths: list[int]) -> float:
    sizes = {"min": min(lengths), "opt": 64, "max": max(lengths)}
    options = {
        f"nv_profile_{which}_shapes": ",".join(f"{name}:1x{size}" for name in TEXT_INPUTS)
        for which, size in sizes.items()
    }
    runner = session(model, options)
    feeds = [
        {name: np.full((1, length), value) for name, value in zip(TEXT_INPUTS, [2000, 1, 0])}
        for length in lengths
    ]
    # Each length is compiled before the clock starts.
    for index in {length: index for index, length in enumerate(lengths)}.values():
        runner.run(None, feeds[index])
    start = time.perf_counter()

    def work(thread: int) -> int:
        own = itertools.cycle(feeds[thread::THREADS])
        timely = itertools.takewhile(lambda _: time.perf_counter() - start < SECONDS, own)
        return sum(1 for feed in timely if runner.run(None, feed))

    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(work, range(THREADS))) / (time.perf_counter() - start)


job, path, *rest = sys.argv[1:]
print(latency(path) if job == "latency" else serve(path, [int(word) for word in rest]))
