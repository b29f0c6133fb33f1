"""An import in two passes: the first checks every episode, and the second converts them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Actions, Fingerprint, Frames, check_frames, check_steps
from worldclone.data.errors import InputError
from worldclone.data.files import reading
from worldclone.data.frames import Size, fit_size, resize
from worldclone.data.importers.actions import Spelling, between_frames
from worldclone.data.importers.formats import FORMATS
from worldclone.data.importers.media import BYTES, mixed_sizes
from worldclone.data.importers.pixels import Reel, Span, frame_size, widen
from worldclone.data.importers.take import Cut, Options, Skipped, Take
from worldclone.data.importers.timeline import in_force, nearest_frames, usual_interval
from worldclone.data.shards import Stream

SMALLER = "Shrink the frames with --size, or split the episode."
RATE_TOLERANCE = 1.1
"""How far `--rate` may pass a source's own, which is only measured."""


class Stretch(NamedTuple):
    """The frames of a take between two cuts."""

    frames: range
    kept: NDArray[np.intp]
    """Those of them that are left at the requested rate."""


@dataclass(frozen=True)
class Request:
    source: Path
    format: str
    alignment: str | None = None
    names: Sequence[str] | None = None
    size: int | None = None
    shift: int = 0
    rate: float | None = None
    options: Options = field(default_factory=Options)

    def takes(self) -> Iterator[Take | Skipped]:
        with reading(self.source, f"source of the format {self.format}"):
            yield from FORMATS[self.format].takes(self.source, self.options)

    def stretches(self, take: Take) -> list[Stretch]:
        """Those that are long enough for a step."""
        count = take.footage.shape[0]
        edges = sorted({0, count, *(cut.frame for cut in take.cuts)})
        found = []
        for start, stop in pairwise(edges):
            kept = np.arange(start, stop)
            if self.rate and take.times is not None:
                kept = kept[nearest_frames(take.times[start:stop], self.rate)]
            if len(kept) > 1 + abs(self.shift):
                found.append(Stretch(range(start, stop), kept))
        return found


@dataclass
class Plan:
    """What the first pass learned. It keeps no frame, so any source fits in memory."""

    request: Request
    spelling: Spelling
    count: int = 0
    frames: int = 0
    size: Size = (0, 0)
    """Of the frames as they are written."""
    span: Span | None = None
    layouts: set[int] = field(default_factory=set)
    skipped: list[Skipped] = field(default_factory=list)
    cuts: list[tuple[object, Cut]] = field(default_factory=list)
    remarks: dict[str, None] = field(default_factory=dict)
    intervals: list[float] = field(default_factory=list)
    """The usual seconds between two frames, of each take that has times."""
    timed: bool = True
    checksum: int = 0
    """Of all that was read from logs."""

    def admit(self, take: Take) -> bool:
        """Refuse all that can be told without reading the frames. False if it gives no episode."""
        source, frames = take.source, take.footage.shape[0] if take.footage.shape else 0
        self.cuts += [(source, cut) for cut in take.cuts]
        if not frames and take.cuts:
            return False
        own = frame_size(source, take.footage)
        check_frames(source, (1, *own, 3), BYTES)
        size = fit_size(own, self.request.size) if self.request.size else own
        if not (take.cuts or self.request.rate):  # before anything is allotted for each frame
            check_frames(source, (frames, *size, 3), BYTES, SMALLER)
        if frames == 1 and take.actions.shape[:1] <= (1,):
            return False
        rows = between_frames(take, self.request.alignment)
        check_steps(source, frames, np.zeros(frames - 1, int), take.poses)
        self._check_rate(take)
        if not (stretches := self.request.stretches(take)):
            return False
        lengths = [len(stretch.kept) - abs(self.request.shift) for stretch in stretches]
        check_frames(source, (max(lengths), *size, 3), BYTES, SMALLER)
        if self.count and size != self.size:
            raise mixed_sizes(source, size, self.size)
        self.count, self.frames = self.count + len(lengths), self.frames + sum(lengths)
        self.size, self.timed = size, self.timed and take.timed
        self.spelling.learn(take, rows)
        if take.layout is not None:
            self.layouts.add(hash(take.layout))
        if take.checksum is not None:
            read = [take.checksum, rows, take.times, take.action_times, take.poses, lengths]
            for part in (part for part in read if part is not None):
                self.checksum = zlib.crc32(np.asarray(part).tobytes(), self.checksum)
        self.remarks |= dict.fromkeys(take.remarks)
        return True

    def episodes(self, first: int = 0) -> Iterator[Stream]:
        """The second pass, from episode `first` on. Each must be read before the next is taken."""
        passed = 0
        for take in self.request.takes():
            if isinstance(take, Skipped) or not (stretches := self.request.stretches(take)):
                continue
            wanted, passed = stretches[max(first - passed, 0) :], passed + len(stretches)
            if wanted:
                reel = Reel(take.source, take.footage, self.span)
                actions = self.spelling.read(between_frames(take, self.request.alignment))
                yield from (self._stream(take, stretch, reel, actions) for stretch in wanted)

    def describe(self) -> dict[str, Any]:
        """For the recording's `source`."""
        request, options = self.request, self.request.options
        measured = self.intervals and float(f"{1 / np.median(self.intervals):.3g}")
        facts = {
            "imported": request.source.absolute().name,
            "format": request.format,
            "actions": request.alignment,
            "shift": request.shift,
            "camera": options.camera,
            "columns": options.columns and list(options.columns),
            "encoding": options.encoding,
            "rate": request.rate or measured,
            "timed": self.timed and not request.shift and request.alignment != "into",
            "action_names": self.spelling.names,
            "action_parts": [] if self.spelling.numbers else list(self.spelling.parts),
            "pixel_range": self.span,
            "maps": len(self.layouts),
            "skipped": len(self.skipped),
            "cuts": len(self.cuts),
        }
        return {key: value for key, value in facts.items() if value}

    def _check_rate(self, take: Take) -> None:
        rate = self.request.rate
        interval = None if take.times is None else usual_interval(take.times)
        if rate and interval is None:
            raise InputError(take.source, "it has no times", "Leave --rate out.")
        if rate and interval and rate * interval > RATE_TOLERANCE:
            raise InputError(
                take.source,
                f"it has {1 / interval:.3g} frames a second, fewer than --rate {rate:g}",
                "Give a lower rate. If a table's times are not in seconds, put their unit in the "
                "title, such as time_ms.",
            )
        self.intervals += [interval] if interval else []

    def _stream(self, take: Take, stretch: Stretch, reel: Reel, actions: Actions) -> Stream:
        (frames, kept), shift = stretch, self.request.shift
        steps, times = slice(frames.start, frames.stop - 1), take.times
        if times is not None and take.action_times is not None:
            own = actions = in_force(take.action_times, actions, times[kept])
        else:
            own = actions = actions[steps]
            if times is not None and self.request.rate:
                actions = in_force(times[steps], actions, times[kept])
        # Action t now leads from frame t + shift; what is left without a partner goes.
        shown = kept[max(shift, 0) : len(kept) + min(shift, 0)]
        actions = actions[max(-shift, 0) : len(actions) + min(-shift, 0)]
        original = Fingerprint()

        def pieces() -> Iterator[Frames]:
            for start, piece in reel.read(frames):
                original.add(piece)
                chosen = shown[slice(*np.searchsorted(shown, (start, start + len(piece))))] - start
                yield resize(piece if len(chosen) == len(piece) else piece[chosen], self.size)

        return Stream(
            (len(shown), *self.size, 3),
            pieces(),
            actions,
            None if take.poses is None else take.poses[shown],
            lambda: tuple(sorted({*take.origins, original.text(), original.text(own)})),
            None if take.height_pitch is None else take.height_pitch[shown],
        )


def make_plan(request: Request, *, scan: bool = True) -> Plan:
    """The first pass. Without `scan`, it does not read arrays of frames to find their range."""
    plan = Plan(request, Spelling(request.names))
    for take in request.takes():
        if isinstance(take, Skipped):
            plan.skipped.append(take)
            continue
        with reading(take.source, "episode"):
            if not plan.admit(take):
                plan.skipped.append(Skipped(take.source, "it has too few frames for a step"))
            elif scan:
                plan.span = widen(plan.span, take.source, take.footage)
        request.options.advance(1)
    if not plan.count:
        why = "".join(f" ({source}: {reason})" for source, reason in plan.skipped[:1])
        causes = ", ".join(dict.fromkeys(cut.cause for _, cut in plan.cuts))
        raise InputError(
            request.source,
            f"it holds no episodes of the format {request.format}{why}",
            f"It was cut at {causes}." if causes else "Check the path and --format.",
        )
    return plan
