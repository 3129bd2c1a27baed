"""Fails unless a converted YOLO finds the corpus's boxes. Arguments: CORPUS NAME MODEL."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

corpus, name = Path(sys.argv[1]), sys.argv[2]
session = onnxruntime.InferenceSession(sys.argv[3])
side, count = session.get_inputs()[0].shape[3], 0
for file, objects in json.loads((corpus / "detection/expected.json").read_text())[name].items():
    photo = cv2.imread(str(next(corpus.glob(f"images/*/{file}"))))[..., ::-1]
    scale = side / max(photo.shape)
    height, width = (round(length * scale) for length in photo.shape[:2])
    top, left = (side - height) // 2, (side - width) // 2
    image = np.full((side, side, 3), 114, np.float32)
    image[top : top + height, left : left + width] = cv2.resize(photo, (width, height))
    rows = session.run(None, {"images": image.transpose(2, 0, 1)[None] / 255})[0][0]
    ends_in_top_k = rows.shape[1] == 6
    corners = (
        rows[:, :4]
        if ends_in_top_k
        else np.vstack([rows[:2] - rows[2:4] / 2, rows[:2] + rows[2:4] / 2]).T
    )
    boxes = ((corners - [left, top] * 2) / scale).clip(0, photo.shape[1::-1] * 2)
    for it in (it for it in objects if it["score"] > 0.5):
        scores = (
            rows[:, 4] * (rows[:, 5] == it["class"]) if ends_in_top_k else rows[4 + it["class"]]
        )
        extent = max(it["box"][2] - it["box"][0], it["box"][3] - it["box"][1])
        distances = np.abs(boxes - it["box"]).max(1) / extent
        error = np.maximum(distances, np.abs(scores - it["score"])).min()
        assert error < 3e-2, (file, it["box"], error)
        count += 1
assert count > 5
