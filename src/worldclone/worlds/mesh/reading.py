"""Reading glTF, OBJ and PLY files with trimesh, and refusing those that it would read in part."""

from __future__ import annotations

import codecs
import hashlib
import re
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.extras import needing
from worldclone.worlds.mesh import gltf
from worldclone.worlds.mesh.model import CLEAR, WHITE, Finish, Model, Part

FORMATS = (".glb", ".gltf", ".obj", ".ply")
MAX_BYTES = 2 << 30  # of each file
MAX_TRIANGLES = 10_000_000
MAX_TEXTURE_SIDE = 8192  # texels; a larger texture is shrunk
GREY = (0.7, 0.7, 0.7)  # of a surface without a colour


class Files:
    """What trimesh asks for the files that a scene names. It keeps a digest of all that it gave."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self.held: dict[str, bytes] = {}
        self.missing: list[str] = []
        self.digest = hashlib.sha256()

    def read(self, path: Path) -> bytes:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, f"it is larger than {MAX_BYTES >> 30} GiB", "Simplify it.")
        content = path.read_bytes()
        self.digest.update(content)
        return content

    def get(self, name: str) -> bytes:
        """Scenes often name a file by its path on the author's machine, so look beside them too."""
        if name in self.held:
            return self.held[name]
        written = PureWindowsPath(name)
        for path in (self.folder / written.as_posix(), self.folder / written.name):
            if path.is_file():
                return self.read(path)
        self.missing.append(name)
        raise FileNotFoundError(name)

    __getitem__ = get


def read_model(path: Path) -> tuple[Model, str]:
    """A file's scene in its own axes and units, and a digest of the files that hold it."""
    kind = path.suffix.lower()
    if not path.is_file():
        raise InputError(path, "there is no such file", "Give a scene's file.")
    if kind not in FORMATS:
        raise InputError(path, "its format is unknown", f"Give one of {', '.join(FORMATS)}.")
    with needing(str(path), "mesh"):
        import trimesh
    files = Files(path)
    finishes: dict[str, Finish] = {}
    try:
        content = files.read(path)
        if kind == ".obj":
            content = _plain_obj(content, files)
        elif kind != ".ply":
            content, files.held[gltf.BUFFER], finishes = gltf.simplified(content, path)
        format: Any = kind.replace("glb", "gltf")[1:]
        resolver: Any = files
        scene = trimesh.load_scene(BytesIO(content), format, resolver, process=False)
        if files.missing:
            raise FileNotFoundError
        parts = _parts(scene, finishes, path)
    except InputError:
        raise
    except Exception as error:  # a parser can fail in any way
        if files.missing:
            cause = f"it needs {files.missing[0]}, which is not there"
            raise InputError(path, cause, "Put that file beside it.") from error
        cause = f"it cannot be read ({type(error).__name__}: {error})"
        raise InputError(path, cause, "Export it again, as glTF 2 if you can.") from error
    return Model(parts), files.digest.hexdigest()[:16]


def _plain_obj(content: bytes, files: Files) -> bytes:
    """trimesh misreads indents, tabs, comments and relative indices, and takes one library."""
    lines, counts = [], dict.fromkeys((b"v", b"vt", b"vn"), 0)
    for line in content.removeprefix(codecs.BOM_UTF8).splitlines():
        kind, *words = line.replace(b"\t", b" ").partition(b" #")[0].split() or [b"#"]
        if kind in counts:
            counts[kind] += 1
        elif kind == b"f" and b"-" in line:
            words = [_absolute(word, counts.values()) for word in words]
        if not kind.startswith(b"#"):
            lines.append(b" ".join([kind, *words]))
    text = b"\n".join(lines)
    library = re.compile(rb"^mtllib (.+)$", re.MULTILINE)
    materials = (files[name.decode()] for name in dict.fromkeys(library.findall(text)))
    files.held["materials"] = b"\n".join(one.removeprefix(codecs.BOM_UTF8) for one in materials)
    return b"mtllib materials\n" + library.sub(b"", text)


def _absolute(corner: bytes, counts: Iterable[int]) -> bytes:
    """A face's corner, such as -1/-1, counted from the file's start instead of from its line."""
    pairs = zip(corner.split(b"/"), counts, strict=False)
    return b"/".join(
        b"%d" % (count + 1 + int(i)) if i.startswith(b"-") else i for i, count in pairs
    )


def _parts(scene: Any, finishes: dict[str, Finish], path: Path) -> list[Part]:
    placed = [scene.graph[node] for node in scene.graph.nodes_geometry]
    meshes = [(matrix, scene.geometry[name]) for matrix, name in placed]
    meshes = [(matrix, mesh) for matrix, mesh in meshes if len(getattr(mesh, "faces", ()))]
    count = sum(len(mesh.faces) for _, mesh in meshes)
    if not count:
        raise InputError(path, "it holds no triangles", "Give a mesh, not points or lines.")
    if count > MAX_TRIANGLES:
        raise InputError(path, f"it has {count:,} triangles", f"Simplify it to {MAX_TRIANGLES:,}.")
    parts, textures = [], {}
    for matrix, mesh in meshes:
        if mesh.visual.kind == "face":
            mesh.unmerge_vertices()
        points, faces = mesh.vertices @ matrix[:3, :3].T + matrix[:3, 3], np.asarray(mesh.faces)
        if not np.isfinite(points).all() or faces.min() < 0 or faces.max() >= len(points):
            raise ValueError("a face has a corner that is missing or not finite")
        material = getattr(mesh.visual, "material", None)
        finish = finishes.get(getattr(material, "name", "")) or _finish(mesh.visual, material)
        image = getattr(material, "baseColorTexture", getattr(material, "image", None))
        uv = getattr(mesh.visual, "uv", None)
        if finish.textured and image is None:
            raise InputError(path, "one of its textures cannot be read", gltf.DECOMPRESS)
        if finish.textured and uv is not None:
            key = id(image), finish.cutoff
            if key not in textures:
                textures[key] = _texture(image, finish.cutoff)
            texture = textures[key]
            uv = np.column_stack([uv, np.ones(len(uv))]) @ finish.placement.T
        else:
            texture, uv = CLEAR if finish.cutoff > 1 else WHITE, np.zeros((len(points), 2))
        colours = np.ones_like(points) * finish.colour * _vertex_colours(mesh.visual)
        parts.append(Part(np.asarray(points), faces, uv, colours, texture, finish.lit))
    return parts


def _finish(visual: Any, material: Any) -> Finish:
    """Of an OBJ or PLY file, where a texture takes the place of the diffuse colour."""
    if material is None:
        return Finish(lit=False) if visual.defined else Finish(GREY)
    if (image := material.image) is not None and image.format:  # or it is trimesh's stand-in
        return Finish(textured=True, cutoff=0.5)
    opacity = float(material.kwargs.get("d", [1])[-1])
    diffuse = np.broadcast_to(material.kwargs.get("kd", GREY), 3)
    return Finish(tuple(diffuse), cutoff=0.5 / max(opacity, 1e-3))


def _vertex_colours(visual: Any) -> Floats | float:
    if visual.kind in ("vertex", "face"):
        return visual.vertex_colors[:, :3] / 255
    linear = getattr(visual, "vertex_attributes", {}).get("color")  # glTF's
    if linear is None:
        return 1.0
    white = np.iinfo(linear.dtype).max if linear.dtype.kind == "u" else 1
    return gltf.srgb(np.asarray(linear)[:, :3] / white)


def _texture(image: Any, cutoff: float) -> NDArray[np.uint8]:
    image = image.convert("RGBA")
    image.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
    texture = np.array(image)
    texture[..., 3] = np.where(texture[..., 3] >= 255 * cutoff, 255, 0)
    return texture
