"""An import in two passes: the first checks every episode, and the second converts them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from worldclone.data.episode import Episode, Fingerprint, Frames, check_frames, check_steps
from worldclone.data.errors import InputError
from worldclone.data.files import reading
from worldclone.data.frames import Size, fit_size, resize
from worldclone.data.importers.actions import (
    Spelling,
    between_frames,
)
from worldclone.data.importers.formats import FORMATS
from worldclone.data.importers.media import BYTES, mixed_sizes
from worldclone.data.importers.pixels import Span, frame_size, to_rgb, widen
from worldclone.data.importers.take import Skipped, Take


@dataclass(frozen=True)
class Request:
    source: Path
    format: str
    alignment: str | None = None
    camera: str | None = None
    names: Sequence[str] | None = None
    size: int | None = None
    shift: int = 0

    def takes(self) -> Iterator[Take | Skipped]:
        with reading(self.source, f"source of the format {self.format}"):
            for take in FORMATS[self.format].takes(self.source, self.camera):
                if isinstance(take, Take) and self._has_no_step(take):
                    yield Skipped(take.source, "it has too few frames for a step")
                else:
                    yield take

    def _has_no_step(self, take: Take) -> bool:
        shape = take.footage.shape
        few = len(shape) > 2 and 0 < shape[0] <= 1 + abs(self.shift)
        return few and take.actions.shape[:1] <= shape[:1]


@dataclass
class Plan:
    """What the first pass learned. It keeps nothing of an episode, so any source fits in memory."""

    request: Request
    spelling: Spelling
    count: int = 0
    size: Size = (0, 0)
    """Of the frames as they are written."""
    span: Span | None = None
    layouts: set[int] = field(default_factory=set)
    skipped: list[Skipped] = field(default_factory=list)
    remarks: set[str] = field(default_factory=set)

    def admit(self, take: Take) -> None:
        """Refuse all that can be told without reading the frames."""
        source, own = take.source, frame_size(take.source, take.footage)
        check_frames(source, (1, *own, 3), BYTES)
        size = fit_size(own, self.request.size) if self.request.size else own
        frames = take.footage.shape[0]
        check_frames(source, (frames, *size, 3), BYTES)
        if self.count and size != self.size:
            raise mixed_sizes(source, size, self.size)
        self.count, self.size = self.count + 1, size
        self.spelling.learn(source, between_frames(take, self.request.alignment))
        check_steps(source, frames, np.zeros(frames - 1, int), take.poses)
        if take.layout is not None:
            self.layouts.add(hash(take.layout))
        if take.remark is not None:
            self.remarks.add(take.remark)

    def episodes(self, first: int = 0) -> Iterator[Episode]:
        """The second pass, from episode `first` on."""
        shift = self.request.shift
        takes = (take for take in self.request.takes() if isinstance(take, Take))
        for take in islice(takes, first, None):
            original = Fingerprint()
            frames = self._frames(take, original)
            actions = self.spelling.read(between_frames(take, self.request.alignment))
            # Action t now leads from frame t + shift; what is left without a partner goes.
            shown = slice(max(shift, 0), len(frames) + min(shift, 0))
            taken = slice(max(-shift, 0), len(actions) + min(-shift, 0))
            poses = None if take.poses is None else take.poses[shown]
            rest = None if take.height_pitch is None else take.height_pitch[shown]
            origins = {*take.origins, original.text(), original.text(actions)}
            yield Episode(frames[shown], actions[taken], poses, tuple(sorted(origins)), rest)

    def describe(self) -> dict[str, Any]:
        """For the recording's `source`."""
        request = self.request
        facts = {
            "imported": request.source.absolute().name,
            "format": request.format,
            "actions": request.alignment,
            "shift": request.shift,
            "camera": request.camera,
            "action_names": self.spelling.names,
            "pixel_range": self.span,
            "maps": len(self.layouts),
            "skipped": len(self.skipped),
        }
        return {key: value for key, value in facts.items() if value}

    def _frames(self, take: Take, original: Fingerprint) -> Frames:
        frames, filled = np.empty((take.footage.shape[0], *self.size, 3), np.uint8), 0
        with reading(take.source, "episode"):
            for piece in take.footage.pieces():
                start, filled = filled, filled + len(piece)
                if filled <= len(frames):
                    original.add(rgb := to_rgb(take.source, piece, self.span))
                    frames[start:filled] = resize(rgb, self.size)
            if filled != len(frames):
                raise ValueError(f"{filled} frames were decoded, and {len(frames)} promised")
        return frames


def make_plan(
    request: Request, advance: Callable[[float], None] | None = None, *, scan: bool = True
) -> Plan:
    """The first pass. It reads frames only to find the range of floats, and not without `scan`."""
    plan = Plan(request, Spelling(request.names))
    for take in request.takes():
        if isinstance(take, Skipped):
            plan.skipped.append(take)
            continue
        with reading(take.source, "episode"):
            plan.admit(take)
            if scan:
                plan.span = widen(plan.span, take.source, take.footage)
        if advance is not None:
            advance(1)
    if not plan.count:
        why = "".join(f" ({source}: {reason})" for source, reason in plan.skipped[:1])
        raise InputError(
            request.source,
            f"it holds no episodes of the format {request.format}{why}",
            "Check the path and --format.",
        )
    return plan
