"""Drawing a model with OpenGL, which needs no display or GPU on Linux."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from worldclone.data.episode import Floats, Frames
from worldclone.data.frames import Size
from worldclone.worlds.extras import starting
from worldclone.worlds.mesh.culling import cluster, cull
from worldclone.worlds.mesh.model import Model, Part

NEAR, FAR = 0.05, 1000.0  # metres
SAMPLES = 2  # along each side of a pixel; under Mesa, multisampling is slower and blurs more
GL_CLIP_DISTANCE0 = 0x3000
UNCUT = 1e9  # metres

SURFACE_VERTEX = """#version 330
uniform mat4 camera;
uniform vec4 eye;  // and the height above which nothing is drawn
in vec3 point; in vec2 uv; in vec3 colour;
out vec3 offset; out vec2 at; out vec3 tint;
void main() {
    offset = point - eye.xyz; at = uv; tint = colour;
    gl_Position = camera * vec4(offset, 1);
    gl_ClipDistance[0] = eye.w - point.z;
}"""
SURFACE_FRAGMENT = """#version 330
uniform sampler2D image;
in vec3 offset; in vec2 at; in vec3 tint;
out vec4 pixel;
void main() {
    vec4 texel = texture(image, at);
    vec3 normal = normalize(cross(dFdy(offset), dFdx(offset)));  // of the side that is seen
    float light = LIT ? 0.8 + dot(normal, vec3(0.12, 0.06, 0.15)) : 1.0;
    if (HOLES && texel.a < 0.5) discard;
    pixel = vec4(texel.rgb * tint * light, 1);
}"""
SKY_VERTEX = """#version 330
uniform mat4 inverse_camera;
out vec3 ray;
void main() {
    vec2 corner = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4 - 1;
    ray = (inverse_camera * vec4(corner, 0, 1)).xyz;
    gl_Position = vec4(corner, 1, 1);
}"""
SKY_FRAGMENT = """#version 330
in vec3 ray;
out vec4 pixel;
void main() {
    float rise = clamp(1.4 * normalize(ray).z, 0, 1);
    pixel = vec4(mix(vec3(0.78, 0.86, 0.95), vec3(0.38, 0.58, 0.9), rise), 1);
}"""


def perspective(
    size: Size, field_of_view: float, heading: float, pitch: float = 0.0, near: float = NEAR
) -> Floats:
    """From offsets to the eye to clip space (4, 4). The picture's top row comes first."""
    focal = 1 / math.tan(math.radians(field_of_view) / 2)
    cos, sin, level, rise = math.cos(heading), math.sin(heading), math.cos(pitch), math.sin(pitch)
    wide, deep = focal * size[0] / size[1], (FAR + near) / (FAR - near)
    return np.array(
        [
            [wide * sin, -wide * cos, 0, 0],
            [focal * cos * rise, focal * sin * rise, -focal * level, 0],
            [deep * cos * level, deep * sin * level, deep * rise, -near * (1 + deep)],
            [cos * level, sin * level, rise, 0],
        ]
    )


class Renderer:
    """One vertex buffer, and one draw call for each texture in view."""

    def __init__(self, model: Model, source: str) -> None:
        with starting(source, "mesh", "libegl1 libgl1 libgl1-mesa-dri"):
            import moderngl

            backend: Any = {"backend": "egl"} if sys.platform == "linux" else {}
            self._gl: Any = moderngl.create_context(330, standalone=True, **backend)
        self._clusters = cluster(model.parts)
        self._chosen = np.empty_like(self._clusters.faces)
        self._targets: dict[Size, Any] = {}
        with self._gl as gl:
            gl.enable(moderngl.DEPTH_TEST)
            gl.enable_direct(GL_CLIP_DISTANCE0)
            gl.depth_func = "<="
            rows = [np.hstack([part.points, part.uv, part.colours]) for part in model.parts]
            vertices = gl.buffer(np.concatenate(rows, dtype=np.float32))
            self._indices = gl.buffer(reserve=self._chosen.nbytes, dynamic=True)
            kinds = [(part.lit, bool(part.texture[..., 3].min() < 128)) for part in model.parts]
            self._arrays = {kind: self._array(vertices, *kind) for kind in set(kinds)}
            self._parts = [
                (self._arrays[kind], self._texture(part))
                for kind, part in zip(kinds, model.parts, strict=True)
            ]
            self._sky = gl.vertex_array(gl.program(SKY_VERTEX, SKY_FRAGMENT), [])

    def _array(self, vertices: Any, lit: bool, holes: bool) -> Any:
        fragment = SURFACE_FRAGMENT.replace("LIT", str(lit).lower())
        program = self._gl.program(SURFACE_VERTEX, fragment.replace("HOLES", str(holes).lower()))
        layout = [(vertices, "3f 2f 3f", "point", "uv", "colour")]
        return self._gl.vertex_array(program, layout, self._indices)

    def _texture(self, part: Part) -> Any:
        texture = self._gl.texture(part.texture.shape[1::-1], 4, part.texture[::-1].tobytes())
        texture.build_mipmaps()
        return texture

    def colour(self, size: Size, eyes: Floats, cameras: list[Floats]) -> Frames:
        """Eyes (N, 3) and their matrices (4, 4) -> frames (N, H, W, 3)."""
        frames = np.empty((len(eyes), *size, 3), np.uint8)
        with self._gl:
            for frame, eye, camera in zip(frames, eyes, cameras, strict=True):
                target = self._draw(_finer(size), eye, camera)
                self._sky.program["inverse_camera"].write(_uniform(np.linalg.inv(camera)))
                self._sky.render(vertices=3)
                frame[:] = _averaged(target)
        return frames

    def cutaway(self, size: Size, eye: Floats, camera: Floats, cut: float) -> Frames:
        """What lies below a height, on white -> (H, W, 3)."""
        with self._gl:
            return _averaged(self._draw(_finer(size), eye, camera, cut)).copy()

    def depth(self, size: Size, eyes: Floats, cameras: list[Floats]) -> NDArray[np.float32]:
        """As `colour`, for `perspective` -> metres (N, H, W) at the pixels' centres."""
        stored = np.empty((len(eyes), *size), np.float32)
        with self._gl:
            for values, eye, camera in zip(stored, eyes, cameras, strict=True):
                target = self._draw(size, eye, camera)
                target.read_into(values, components=1, attachment=-1, dtype="f4")
        metres = NEAR * FAR / (FAR - stored.astype(float) * (FAR - NEAR))
        return np.where(stored < 1, metres, np.inf).astype(np.float32)

    def _draw(self, size: Size, eye: Floats, camera: Floats, cut: float = UNCUT) -> Any:
        ends = cull(self._clusters, eye, camera, size, self._chosen).tolist()
        if size not in self._targets:
            self._targets[size] = self._gl.simple_framebuffer(size[::-1])
        target = self._targets[size]
        target.use()
        target.clear(1, 1, 1)
        self._indices.write(self._chosen[: ends[-1]])
        for array in self._arrays.values():
            array.program["camera"].write(_uniform(camera))
            array.program["eye"].write(_uniform(np.append(eye, cut)))
        for (array, texture), first, last in zip(self._parts, [0, *ends], ends, strict=False):
            if last > first:
                texture.use()
                array.render(vertices=3 * (last - first), first=3 * first)
        return target

    def close(self) -> None:
        """Free the OpenGL context, and all that it holds."""
        self._gl.release()


def _finer(size: Size) -> Size:
    return SAMPLES * size[0], SAMPLES * size[1]


def _averaged(target: Any) -> Frames:
    samples = Image.frombytes("RGB", target.size, target.read(components=4), "raw", "RGBX")
    return np.asarray(samples.reduce(SAMPLES))


def _uniform(values: Floats) -> bytes:
    return values.astype(np.float32).tobytes("F")
