"""ROS 1 and ROS 2 bags, and MCAP: a topic of images, one of commands, and perhaps odometry.

All topics go by the time at which the bag received them, since a `Twist` has no stamp of its own.
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import Floats
from worldclone.data.errors import InputError, check_choice
from worldclone.data.files import reading, visible
from worldclone.data.importers import ros_messages as messages
from worldclone.data.importers.media import UnreadablePicture, stacked
from worldclone.data.importers.take import UNREADABLE, Options, Skipped, Take, pick_camera
from worldclone.data.importers.timeline import Times, pauses, poses_at, without_faulty

SUFFIXES = (".bag", ".mcap", ".db3")
METADATA = "metadata.yaml"
ODOMETRY_REACH_S = 0.5
"""Poses are kept only if every frame has odometry so near."""

Topics = dict[str, str]
"""The message type of each."""


def recognises(source: Path) -> bool:
    return bool(_bags(source))


def takes(source: Path, options: Options) -> Iterator[Take | Skipped]:
    for bag in _bags(source):
        yield options.once(bag, partial(_take, bag, options))


def _bags(source: Path) -> list[Path]:
    def is_bag(path: Path) -> bool:
        if path.is_file():
            return path.suffix in SUFFIXES
        return (path / METADATA).is_file() and any(p.suffix in SUFFIXES for p in _unpacked(path))

    if is_bag(source):
        return [source]
    return list(filter(is_bag, visible(source))) if source.is_dir() else []


def _unpacked(folder: Path) -> list[Path]:
    return [Path(path.name.removesuffix(".zstd")) for path in visible(folder)]


@contextmanager
def _open(bag: Path) -> Iterator[Any]:
    from rosbags.highlevel import AnyReader  # an extra

    with reading(bag, "bag"), AnyReader([bag], default_typestore=messages.known_types()) as reader:
        yield reader


def _read(reader: Any, topics: set[str]) -> Iterator[tuple[Any, float, bytes]]:
    """Each message's connection, its seconds since the bag began, and its bytes."""
    start = reader.start_time
    for connection, time, raw in reader.messages(
        [c for c in reader.connections if c.topic in topics]
    ):
        yield connection, (time - start) / 1e9, raw


def _take(bag: Path, options: Options) -> Take | Skipped:
    with _open(bag) as reader:
        topics = {c.topic: c.msgtype for c in reader.connections if c.msgcount}
        if not topics:
            return Skipped(bag, "it holds no messages")
        camera = _camera(bag, topics, options.camera)
        asked = _commands(bag, topics, options)
        odometry = _preferred(_of_type(topics, {messages.ODOMETRY}), "/odom")[:1]
        times, rows = defaultdict(list), defaultdict(list)
        faults, poses, checksum = [], [], 0
        for connection, time, raw in _read(reader, {camera, *asked, *odometry}):
            topic, message = connection.topic, reader.deserialize(raw, connection.msgtype)
            times[topic].append(time)
            if topic in asked:
                rows[topic].append(messages.numbers(message))
            if topic in odometry:
                poses.append(messages.pose(message))
            if topic == camera:
                checksum = zlib.crc32(message.data, checksum)
                try:
                    messages.picture(f"{bag}, {camera}", message)
                    faults.append("")
                except UnreadablePicture:
                    faults.append(UNREADABLE)
                options.advance(1)

    parts, starts, commands = _merged(bag, topics, asked, times, rows)
    seen = np.array(times[camera])
    for frame in np.flatnonzero(seen < starts[0]):
        faults[frame] = "frames before the first command"

    def place(frame: int) -> str:
        return f"{seen[frame]:.2f} s"

    kept, cuts = without_faulty(faults, pauses(seen, place), place)
    posed = _poses(seen[kept], np.array(times[odometry[0]]), np.array(poses)) if poses else None
    remarks = [f"Topics. Picture: {camera}. Action: {', '.join(parts)}."]
    if odometry:
        remarks[0] += (
            f" Pose: {odometry[0]}."
            if posed is not None
            else f" No poses, as {odometry[0]} has gaps."
        )
    others = set(_of_type(topics, {*messages.COMMANDS, messages.ODOMETRY})) - {*asked, *odometry}
    remarks[0] += f" Not used: {', '.join(sorted(others))}." if others else ""
    return Take(
        bag,
        stacked(len(kept), partial(_frames, bag, camera, set(kept.tolist()))),
        commands,
        poses=posed,
        remarks=remarks,
        parts=[part.partition(":")[2] if len(asked) == 1 else part for part in parts],
        continuous=True,
        times=seen[kept],
        action_times=starts,
        timed=True,
        cuts=cuts,
        checksum=checksum,
    )


def _of_type(topics: Topics, types: Collection[str]) -> list[str]:
    return sorted(topic for topic, kind in topics.items() if kind in types)


def _preferred(found: list[str], usual: str) -> list[str]:
    return [usual] if usual in found else found


def _camera(bag: Path, topics: Topics, asked: str | None) -> str:
    """Unasked, depth images and the compressed copy of a raw topic do not count."""
    found = _of_type(topics, messages.IMAGES)
    if asked is None:
        copies = {f"{topic}/compressed" for topic in found}
        found = [t for t in found if t not in copies and "depth" not in t.lower()] or found
    return pick_camera(bag, found, asked)


def _commands(bag: Path, topics: Topics, options: Options) -> dict[str, list[str]]:
    """The topics that hold the action, each with the fields that were asked for."""
    asked: dict[str, list[str]] = {}
    for column in options.columns or ():
        topic, _, field = column.partition(":")
        check_choice(f"{bag}, --columns", topic, topics)
        asked.setdefault(topic, []).extend([field] if field else [])
    if asked:
        return asked
    # A joystick's messages only count where the commands that were made of them are not there.
    found = _of_type(topics, messages.COMMANDS.keys() - {messages.JOY})
    found = _preferred(found, "/cmd_vel") or _of_type(topics, {messages.JOY})
    if len(found) != 1:
        raise InputError(
            bag,
            f"it has {'several' if found else 'no'} topics of Twist, Ackermann or Joy commands"
            f" among {', '.join(found or sorted(topics))}",
            "Name the one that drove the robot with --columns TOPIC, or fields as TOPIC:FIELD.",
        )
    return {found[0]: []}


def _merged(
    bag: Path,
    topics: Topics,
    asked: dict[str, list[str]],
    times: dict[str, list[float]],
    rows: dict[str, list[dict[str, float]]],
) -> tuple[list[str], Times, NDArray[Any]]:
    """The parts' names, and a vector for each time at which one changes, once all are known."""
    starts = np.unique(np.concatenate([times[topic] for topic in asked]))
    starts = starts[starts >= max(min(times[topic]) for topic in asked)]
    parts = {}
    for topic, fields in asked.items():
        order = np.argsort(times[topic], kind="stable")
        latest = order[np.searchsorted(times[topic], starts, "right", order) - 1]
        for field in fields or messages.usual_fields(topics[topic], rows[topic]):
            check_choice(f"{bag}, --columns {topic}", field, rows[topic][0])
            parts[f"{topic}:{field}"] = np.array([r.get(field, np.nan) for r in rows[topic]])[
                latest
            ]
    return list(parts), starts, np.column_stack(list(parts.values()))


def _poses(frames: Times, measured: Times, poses: Floats) -> Floats | None:
    sound = np.isfinite(poses).all(1)
    measured, poses = measured[sound], poses[sound]
    near = [np.searchsorted(measured, frames + side * ODOMETRY_REACH_S) for side in (-1, 1)]
    return poses_at(frames, measured, poses) if len(frames) and (near[1] > near[0]).all() else None


def _frames(bag: Path, camera: str, kept: set[int]) -> Iterator[tuple[object, NDArray[Any]]]:
    with _open(bag) as reader:
        for number, (connection, time, raw) in enumerate(_read(reader, {camera})):
            if number in kept:
                name = f"{bag}, {camera} at {time:.2f} s"
                yield name, messages.picture(name, reader.deserialize(raw, connection.msgtype))
