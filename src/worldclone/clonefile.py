"""The file of a clone: named tensors and a JSON header under one checksum (docs/formats.md)."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from worldclone.data.errors import InputError
from worldclone.data.files import atomic, refuse_existing

VERSION = 3
FIRST_WITH_CHECKED_HEADER = 3
ENTRY = "worldclone"


class Contents(NamedTuple):
    header: dict[str, Any]
    tensors: dict[str, Tensor]
    digest: str
    """`weights_digest` of the tensors."""


def write(path: Path, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """An existing file is never replaced."""
    refuse_existing(path)
    tensors = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    header = {"version": VERSION, **header}
    header["checksum"] = _checksum(Contents(header, tensors, weights_digest(tensors)))
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, {ENTRY: json.dumps(header)}))


def read(path: Path) -> Contents:
    """Of any version up to this one. Raises `ValueError` if the checksum fails."""
    with safe_open(path, "pt") as stored:
        header = json.loads(stored.metadata()[ENTRY])
        if header["version"] > VERSION:
            raise InputError(
                path,
                f"it has format version {header['version']}, and this release reads {VERSION}",
                "Upgrade worldclone.",
            )
        tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    stated, contents = header.pop("checksum"), Contents(header, tensors, weights_digest(tensors))
    if _checksum(contents) != stated:
        raise ValueError("it fails its checksum")
    return contents


def weights_digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _checksum(contents: Contents) -> str:
    header, tensors, digest = contents
    if header["version"] < FIRST_WITH_CHECKED_HEADER:
        return digest
    layout = {name: [str(value.dtype), list(value.shape)] for name, value in tensors.items()}
    return hashlib.sha256(json.dumps([header, layout, digest], sort_keys=True).encode()).hexdigest()
