"""A pose clone as a textured glTF mesh."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from worldclone import progress
from worldclone.apps.exporting.surface import Cloud, scan, triangulate
from worldclone.clone import Clone, CloneState
from worldclone.data.episode import Floats, Frames
from worldclone.extras import needing
from worldclone.simulation.alignment import as_points
from worldclone.simulation.axes import Axes
from worldclone.worlds.mesh.world import EYE_HEIGHT

TILE = 4
"""A triangle spans three corners of its own square, which has so many texels a side."""
TRIANGLES_AT_ONCE = 1 << 15
UNLIT = "KHR_materials_unlit"


def write_glb(clone: Clone, _: CloneState, folder: Path) -> dict[str, Any]:
    with needing("export --format glb", "mesh"):
        import skimage  # noqa: F401
        import trimesh
    cloud = scan(clone)
    vertices, faces = triangulate(cloud)
    corners = vertices[faces]
    atlas, coordinates = _texture(corners, cloud)
    floor, axes = _floor(cloud), clone.info.axes
    if axes.unit == "step":
        axes = Axes.in_metres(EYE_HEIGHT / -floor)
    plan = axes.similarity()(as_points(corners))
    plan = plan.conj() if axes.mirrored else plan  # or the scene would be its own mirror image
    placed = np.stack([plan.real, (corners[..., 2] - floor) * axes.scale, -plan.imag], -1)

    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.fromarray(atlas), metallicFactor=0
    )
    mesh = trimesh.Trimesh(
        placed.reshape(-1, 3),
        np.arange(faces.size).reshape(-1, 3),
        visual=trimesh.visual.TextureVisuals(coordinates.reshape(-1, 2), material),
        process=False,
    )
    mesh.export(folder / "clone.glb", tree_postprocessor=_unlit)
    return {"triangles": len(faces), "step_length": axes.scale, "eye_height": -floor * axes.scale}


def _texture(corners: Floats, cloud: Cloud) -> tuple[Frames, Floats]:
    """Triangles (F, 3, 3) → an atlas, and their corners in it (F, 3, 2), with v upwards."""
    side, tree = int(np.ceil(len(corners) ** 0.5)), KDTree(cloud.points)
    tiles = np.zeros((side * side, TILE, TILE, 3), np.uint8)
    down, across = np.indices((TILE, TILE)) / (TILE - 1)
    shares = np.stack([1 - down - across, across, down], -1)
    for first in progress.track(range(0, len(corners), TRIANGLES_AT_ONCE), "texturing"):
        texels = shares @ corners[first : first + TRIANGLES_AT_ONCE, None]
        tiles[first : first + len(texels)] = cloud.colours[tree.query(texels, eps=1)[1]].round()
    atlas = tiles.reshape(side, side, TILE, TILE, 3).swapaxes(1, 2).reshape(side * TILE, -1, 3)
    origins = np.stack(np.divmod(np.arange(len(corners)), side)[::-1], 1) * TILE + 0.5
    coordinates = origins[:, None] + np.array([[0, 0], [1, 0], [0, 1]]) * (TILE - 1)
    return atlas[::-1], coordinates / (side * TILE)


def _floor(cloud: Cloud) -> float:
    """The median height of what faces upwards below the eye."""
    heights = cloud.points[:, 2]
    level = heights[(cloud.normals[:, 2] > 0.9) & (heights < 0)]
    return float(np.median(level) if len(level) else min(heights.min(), -1))


def _unlit(tree: dict[str, Any]) -> None:
    """The colours have the source's light in them."""
    tree["extensionsUsed"] = [UNLIT]
    tree["materials"][0]["extensions"] = {UNLIT: {}}
