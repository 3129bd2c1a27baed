"""Times OpenCV's Caffe reader. Prints wall seconds, CPU seconds and peak bytes."""

import sys
import time
from pathlib import Path

import cv2

wall, cpu = time.perf_counter(), time.process_time()
net = cv2.dnn.readNetFromCaffe(sys.argv[1], sys.argv[2])
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
assert not net.empty()
peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(wall, cpu, int(peak) * 1024)
