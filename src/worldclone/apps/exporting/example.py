"""Walks through an exported clone with NumPy and onnxruntime alone. Run it in its folder."""

import numpy as np
from onnxruntime import InferenceSession

step, decode = InferenceSession("step.onnx"), InferenceSession("decode.onnx")
state = {name: values[:1] for name, values in np.load("starts.npz").items()}
for time in range(10):
    state = dict(zip(state, step.run(None, state | {"action": np.array([0])}), strict=True))
    [frames] = decode.run(None, {"latent": state["state_latent"]})  # uint8 (1, H, W, 3)
    print(f"step {time + 1}: mean grey level {frames.mean():.2f}")
