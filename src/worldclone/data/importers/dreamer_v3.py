"""DreamerV3's replay: chains of chunks, one for each worker, that cut across episodes."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import check_frames
from worldclone.data.errors import InputError
from worldclone.data.importers.arrays import camera_key, first_names
from worldclone.data.importers.media import mixed_sizes
from worldclone.data.importers.pixels import frame_size
from worldclone.data.importers.take import Footage, Options, Take
from worldclone.data.npz import Header, npz_files, open_npz

NAME = re.compile(r"[^-]+-(?P<id>[^-]+)-(?P<next>[^-]+)-(?P<length>\d+)")


class Piece(NamedTuple):
    """Rows of one chunk that belong to one episode."""

    path: Path
    key: str
    header: Header
    rows: slice
    actions: NDArray[Any]


def recognises(source: Path) -> bool:
    names = first_names(source)
    chunk = "is_first" in names and NAME.fullmatch(npz_files(source)[0].stem)
    return "action" in names and bool(chunk or "stepid" in names)


def takes(source: Path, options: Options) -> Iterator[Take]:
    frames = lru_cache(maxsize=1)(_frames)  # short episodes share a chunk
    for chain in _chains(source):
        episode: list[Piece] = []
        for path in chain:
            for begins, piece in _pieces(path, options.camera):
                if begins and episode:
                    yield _take(episode, frames)
                    episode = []
                episode.append(piece)
        yield _take(episode, frames)


def _chains(source: Path) -> Iterator[list[Path]]:
    """Where a chunk is missing, its successor starts a chain, so no episode spans the gap."""
    named = []
    for path in npz_files(source):
        if not (name := NAME.fullmatch(path.stem)):
            raise InputError(
                path, "its name is not time-id-successor-length", "Restore it, or move it away."
            )
        named.append((name, path))
    # A chunk that was saved while it grew is there several times; the longest holds the others.
    by_length = sorted(named, key=lambda found: int(found[0]["length"]))
    chunks = {name["id"]: (name["next"], path) for name, path in by_length}
    successors = {successor for successor, _ in chunks.values()}
    # First the heads; then whatever is left, which only a loop of names can cause.
    for at in sorted((name["id"] for name, _ in named), key=successors.__contains__):
        chain = []
        while at in chunks:
            at, path = chunks.pop(at)
            chain.append(path)
        if chain:
            yield chain


def _pieces(path: Path, camera: str | None) -> list[tuple[bool, Piece]]:
    """Each piece, and whether an episode begins with it."""
    with open_npz(path) as archive:
        key = camera_key(archive, camera)
        header, actions, first = archive.header(key), *map(archive.small, ("action", "is_first"))
        size = frame_size(path, Footage(header.shape, header.dtype, list))
        check_frames(path, (header.shape[0], *size, 3), np.dtype(np.uint8))
        if not header.shape[0] == len(actions) == len(first):
            raise ValueError("its arrays differ in length")
        # Early releases saved an unfinished chunk's unused rows too.
        first = first[: int(path.stem.rpartition("-")[2])]
        edges = sorted({0, len(first), *np.flatnonzero(first).tolist()})
        return [
            (bool(first[start]), Piece(path, key, header, slice(start, stop), actions[start:stop]))
            for start, stop in pairwise(edges)
        ]


def _frames(path: Path, key: str) -> NDArray[Any]:
    with open_npz(path) as archive:
        return archive.whole(key)


def _take(pieces: list[Piece], frames: Callable[[Path, str], NDArray[Any]]) -> Take:
    first, actions = pieces[0], np.concatenate([piece.actions for piece in pieces])
    for piece in pieces:
        if piece.header.shape[1:] != first.header.shape[1:]:
            raise mixed_sizes(piece.path, piece.header.shape[1:3], first.header.shape[1:3])
    footage = Footage(
        (len(actions), *first.header.shape[1:]),
        first.header.dtype,
        lambda: (frames(piece.path, piece.key)[piece.rows] for piece in pieces),
    )
    return Take(f"{first.path}, from row {first.rows.start}", footage, actions, "out")
