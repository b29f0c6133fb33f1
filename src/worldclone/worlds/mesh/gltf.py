"""What trimesh leaves out of glTF 2: how a material is lit and cut, and where its texture lies."""

from __future__ import annotations

import json
import math
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import ArrayLike

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError
from worldclone.worlds.mesh.model import Finish

BUFFER = "the binary chunk"
UNREAD = ("draco", "meshopt", "quantization", "basis", "instancing")  # in extensions' names
DECOMPRESS = "Export it without compression, and with PNG or JPEG textures."
FLIP = np.array([[1.0, 0, 0], [0, -1, 1], [0, 0, 1]])  # glTF's v runs down, and trimesh's up


def srgb(linear: ArrayLike) -> Floats:
    """glTF's factors and vertex colours are linear, unlike its textures and our frames."""
    values = np.clip(linear, 0, 1)
    return np.where(values < 0.0031308, 12.92 * values, 1.055 * values ** (1 / 2.4) - 0.055)


def simplified(content: bytes, path: Path) -> tuple[bytes, bytes, dict[str, Finish]]:
    """A .gltf or .glb -> JSON whose materials have only a texture and a name, the binary chunk,
    and the finish of each name."""
    chunk = b""
    if content.startswith(b"glTF"):
        end = 20 + struct.unpack_from("<I", content, 12)[0]
        content, chunk = content[20:end], content[end + 8 :]
    tree = json.loads(content)
    for name in tree.get("extensionsRequired", ()):
        if any(word in name for word in UNREAD):
            raise InputError(path, f"it needs the extension {name}", DECOMPRESS)
    for buffer in tree.get("buffers", ()):
        buffer["uri"] = unquote(buffer.get("uri", BUFFER))

    read = [*map(_read, tree.get("materials", ())), _read({})]
    textures = [tree["textures"][texture["index"]] for _, texture in read if texture]
    used = {x.get("source") for t in textures for x in (t, *t.get("extensions", {}).values())}
    for index, image in enumerate(tree.get("images", ())):
        if index not in used:  # so that a missing normal map, say, does no harm
            image.clear()
        elif "uri" in image:
            image["uri"] = unquote(image["uri"])
    tree["materials"] = [
        {"name": str(index)} | ({"baseColorTexture": texture} if texture else {})
        for index, (_, texture) in enumerate(read)
    ]
    for mesh in tree.get("meshes", ()):
        for primitive in mesh["primitives"]:
            _, texture = read[primitive.setdefault("material", len(read) - 1)]
            attributes = primitive["attributes"]
            if (wanted := f"TEXCOORD_{texture.get('texCoord', 0)}") in attributes:
                attributes["TEXCOORD_0"] = attributes[wanted]
    for node in tree.get("nodes", ()):
        node.pop("camera", None)  # trimesh would drop what hangs from it
    finishes = {str(index): finish for index, (finish, _) in enumerate(read)}
    return json.dumps(tree).encode(), chunk, finishes


def _read(material: dict[str, Any]) -> tuple[Finish, dict[str, Any]]:
    """-> its finish, and its reference to a texture, which may be empty."""
    extensions = material.get("extensions", {})
    base = extensions.get("KHR_materials_pbrSpecularGlossiness") or material.get(
        "pbrMetallicRoughness", {}
    )
    *colour, opacity = base.get("baseColorFactor", base.get("diffuseFactor", (1, 1, 1, 1)))
    texture = base.get("baseColorTexture", base.get("diffuseTexture", {}))
    lit = "KHR_materials_unlit" not in extensions
    glow = material.get("emissiveFactor", (0, 0, 0))
    if any(glow) and not (texture and any(colour)):  # as many scans are stored
        colour, texture, lit = glow, material.get("emissiveTexture", {}), False
    mode = material.get("alphaMode", "OPAQUE")
    cutoff = {"OPAQUE": 0, "MASK": material.get("alphaCutoff", 0.5), "BLEND": 0.5}[mode]
    transform = texture.get("extensions", {}).get("KHR_texture_transform", {})
    finish = Finish(
        tuple(srgb(colour)), bool(texture), cutoff / max(opacity, 1e-3), lit, _placement(transform)
    )
    return finish, texture


def _placement(transform: dict[str, Any]) -> Floats:
    (u, v), (wide, high) = transform.get("offset", (0, 0)), transform.get("scale", (1, 1))
    cos, sin = (f(transform.get("rotation", 0)) for f in (math.cos, math.sin))
    matrix = np.array([[cos * wide, sin * high, u], [-sin * wide, cos * high, v], [0, 0, 1]])
    return (FLIP @ matrix @ FLIP)[:2]
