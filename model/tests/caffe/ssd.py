"""Runs a weightless SSD head in OpenCV. Arguments: PROTOTXT INPUTS.npz OUTPUTS.npz."""

import sys

import cv2
import numpy as np

net = cv2.dnn.readNetFromCaffe(sys.argv[1])
for name, array in np.load(sys.argv[2]).items():
    net.setInput(array, name)
priors, rows = net.forward(["priors", "rows"])
# OpenCV orders the rows by score, and Caffe by label first.
rows = rows[:, :, np.argsort(rows[0, 0, :, 1], kind="stable")]
np.savez(sys.argv[3], priors=priors.reshape(1, 2, -1), rows=rows)
