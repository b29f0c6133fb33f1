"""The pose decoder: a learned scene, and the camera that looks at it."""
