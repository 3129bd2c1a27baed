"""Writes what Pillow and OpenCV make of the raw frames in a folder."""

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
for path in folder.glob("*.rgb"):
    width, height = map(int, path.stem.split("x"))
    pixels = np.fromfile(path, np.uint8).reshape(height, width, 3)
    picture = Image.fromarray(pixels)

    # What torchvision's Resize(67) and CenterCrop(64) do.
    short = min(width, height)
    resized = picture.resize((67 * width // short, 67 * height // short), Image.BICUBIC)
    left, top = (round((side - 64) / 2) for side in resized.size)

    nv12 = pixels.ravel()[: width * height * 3 // 2].reshape(-1, width)
    yuyv = pixels.ravel()[: width * height * 2].reshape(height, width, 2)
    results = {
        "bicubic": picture.resize((64, 64), Image.BICUBIC),
        "bilinear": picture.resize((64, 64), Image.BILINEAR),
        "crop": resized.crop((left, top, left + 64, top + 64)),
        "luma": picture.resize((64, 64), Image.BILINEAR).convert("L"),
        "linear": cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_LINEAR),
        "nearest": cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_NEAREST),
        "nv12": cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12),
        "i420": cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_I420),
        "yuyv": cv2.cvtColor(yuyv, cv2.COLOR_YUV2RGB_YUY2),
    }
    for name, result in results.items():
        np.asarray(result).tofile(path.with_suffix("." + name))
