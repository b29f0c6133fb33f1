"""Pictures, commands and poses from ROS messages."""

from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Real
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from worldclone.data.episode import MAX_ACTION_WIDTH, check_frames
from worldclone.data.errors import InputError
from worldclone.data.files import reading
from worldclone.data.importers.media import BYTES, UnreadablePicture, read_picture
from worldclone.data.importers.timeline import heading

IMAGES = {"sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"}
ODOMETRY, JOY = "nav_msgs/msg/Odometry", "sensor_msgs/msg/Joy"
ACKERMANN = "ackermann_msgs/msg/AckermannDrive"
COMMANDS = {
    "geometry_msgs/msg/Twist": ("linear.x", "angular.z"),
    "geometry_msgs/msg/TwistStamped": ("twist.linear.x", "twist.angular.z"),
    ACKERMANN: ("steering_angle", "speed"),
    f"{ACKERMANN}Stamped": ("drive.steering_angle", "drive.speed"),
    JOY: (),
}
"""The fields that are always part of the action."""
CHANNELS = {
    "rgb8": (3, [0, 1, 2]),
    "rgba8": (4, [0, 1, 2]),
    "bgr8": (3, [2, 1, 0]),
    "8UC3": (3, [2, 1, 0]),
    "bgra8": (4, [2, 1, 0]),
    "mono8": (1, [0, 0, 0]),
    "8UC1": (1, [0, 0, 0]),
}
"""An encoding's bytes a pixel, and which of them are red, green and blue."""
CONVERTED = {
    **dict.fromkeys(("yuv422", "uyvy"), (2, "uyvy422")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, "yuyv422")),
    **{f"bayer_{order}8": (1, f"bayer_{order}8") for order in ("rggb", "bggr", "gbrg", "grbg")},
}
"""An encoding's bytes a pixel, and FFmpeg's name for it."""


@cache
def known_types() -> Any:
    """For ROS 2 bags from before Iron, which hold no definitions of their messages."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore  # an extra

    store = get_typestore(Stores.ROS2_HUMBLE)
    names = ("steering_angle", "steering_angle_velocity", "speed", "acceleration", "jerk")
    store.register(get_types_from_msg("\n".join(f"float32 {name}" for name in names), ACKERMANN))
    stamped = "std_msgs/Header header\nAckermannDrive drive"
    store.register(get_types_from_msg(stamped, f"{ACKERMANN}Stamped"))
    return store


def picture(name: object, message: Any) -> NDArray[Any]:
    if not hasattr(message, "encoding"):
        return read_picture(name, message.data.tobytes())
    encoding, height, width = message.encoding, message.height, message.width
    if message.data.size and encoding not in CHANNELS | CONVERTED:
        raise InputError(
            name,
            f"its images have the encoding {encoding!r}",
            f"Name another topic with --camera. These are read: {', '.join(CHANNELS | CONVERTED)}.",
        )
    with reading(name, "picture", UnreadablePicture):
        depth = (CHANNELS | CONVERTED)[encoding][0]
        rows = message.data.reshape(height, message.step)[:, : width * depth]
        pixels = rows.reshape(height, width, depth)
        check_frames(name, (1, height, width, 3), BYTES)
        if encoding in CHANNELS:
            return np.stack([pixels[..., channel] for channel in CHANNELS[encoding][1]], 2)
        frame = av.VideoFrame(width, height, CONVERTED[encoding][1])
        plane = frame.planes[0]
        plane.update(np.pad(rows, ((0, 0), (0, plane.line_size - width * depth))).tobytes())
        return frame.to_ndarray(format="rgb24")


def numbers(message: Any, name: str = "") -> dict[str, float]:
    """Every number outside the header, by a name such as `linear.x` or `axes.0`."""
    if isinstance(message, Real | np.bool_):
        return {name: float(message)}
    inner: dict[Any, Any] = {}
    if is_dataclass(message):
        inner = {f.name: getattr(message, f.name) for f in fields(message) if f.name != "header"}
    elif isinstance(message, np.ndarray):
        inner = dict(enumerate(message[:MAX_ACTION_WIDTH]))
    return {
        path: number
        for key, value in inner.items()
        for path, number in numbers(value, f"{name}.{key}".lstrip(".")).items()
    }


def usual_fields(kind: str, rows: list[dict[str, float]]) -> list[str]:
    """A joystick's axes. Of a `Twist`, also each further part that is ever used."""
    if kind == JOY:
        return [field for field in rows[0] if field.startswith("axes.")] or list(rows[0])
    if kind not in COMMANDS:
        return list(rows[0])
    further = [f for f in rows[0] if f not in COMMANDS[kind]] if "Twist" in kind else []
    return [*COMMANDS[kind], *(field for field in further if any(row[field] for row in rows))]


def pose(odometry: Any) -> tuple[float, float, float]:
    place, turn = odometry.pose.pose.position, odometry.pose.pose.orientation
    return place.x, place.y, float(heading(turn.w, turn.x, turn.y, turn.z))
