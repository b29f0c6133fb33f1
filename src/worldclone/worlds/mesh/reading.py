"""Reading glTF and OBJ files with trimesh."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from worldclone.data.errors import InputError
from worldclone.extras import needing
from worldclone.worlds.mesh.model import WHITE, Model, Part


def read_model(path: Path) -> Model:
    """A file's scene, in its own axes and units."""
    with needing(str(path), "mesh"):
        import trimesh
    try:
        scene = trimesh.load_scene(path, process=False)
    except Exception as error:  # a parser can fail in any way
        raise InputError(path, f"it cannot be read ({error})", "Give a glTF or OBJ.") from error
    parts = []
    textures: dict[int, Any] = {}
    for node in scene.graph.nodes_geometry:
        matrix, name = scene.graph[node]
        mesh = scene.geometry[name]
        points = trimesh.transform_points(mesh.vertices, matrix)
        uv, texture = np.zeros((len(points), 2)), WHITE
        image = getattr(getattr(mesh.visual, "material", None), "baseColorTexture", None)
        if image is not None:
            opaque = np.asarray(image.convert("RGB").convert("RGBA"))
            uv, texture = np.asarray(mesh.visual.uv), textures.setdefault(id(image), opaque)
        parts.append(Part(points, np.asarray(mesh.faces), uv, np.ones_like(points), texture))
    return Model(parts)
