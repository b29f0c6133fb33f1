"""What a column's title says that it holds."""

import re
from unicodedata import normalize

_INDEX = r"(_?(index|idx|id|number|no))?"
UNITS_S = {"ms": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9}
UNITS_S |= dict.fromkeys(("s", "sec", "seconds"), 1.0)

COUNTER = re.compile(rf"(frame|step|time_?step){_INDEX}")
TIME = re.compile(
    rf"(t|(frame_|date_?)?time|(time_?)?stamp|elapsed)(_({'|'.join(UNITS_S)}))?|(milli)?seconds"
)
EPISODE = re.compile(rf"(episode|session|trajectory){_INDEX}|vehicle_?name")
ASIDE = re.compile(
    r"reward|done|terminal|terminated|truncated|[xyz]|heading|theta|pos_.+|(note|comment|remark)s?"
    r"|index|id|unnamed_\d+"
)
"""What is surely no action."""

PREFIX = re.compile(r"act(ions?)?_|action")
WHOLE = re.compile(r"actions?(_?(name|id|index))?|act|key|command")
KEY = re.compile(
    r"(key_)?([a-w]|up|down|forward|back(ward)?|((turn|strafe)_)?(left|right)|jump|space|shift)"
)
AXIS = re.compile(
    r"steer(ing)?(_angle)?|throttle|gas|(hand_?)?brake|(linear|angular)(_[xyz])?|mouse_d?[xy]"
)
PREFIXED_AXIS = re.compile(r"\d+|[dv]?[xyz]|speed|velocity|turn|angle|yaw|pitch|roll")
"""Without `action_` in front, these may as well be measurements."""


def title_of(cell: str) -> str:
    """`Time (ms)` → `time_ms`."""
    return "_".join(re.findall(r"[^\W_]+", normalize("NFKC", cell).lower()))


def unprefixed(title: str) -> str:
    prefix = PREFIX.match(title)
    return (prefix and title[prefix.end() :]) or title


def is_part(title: str) -> bool:
    """Whether it names one control among several: a key, an axis, or a place in a vector."""
    rest = unprefixed(title)
    kinds = (KEY, AXIS) if rest == title else (KEY, AXIS, PREFIXED_AXIS)
    return not WHOLE.fullmatch(title) and any(kind.fullmatch(rest) for kind in kinds)


def is_bookkeeping(title: str) -> bool:
    return any(kind.fullmatch(title) for kind in (COUNTER, TIME, EPISODE, ASIDE))
