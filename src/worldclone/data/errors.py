"""The one error for bad input."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from numbers import Integral
from typing import Any

NAMED_CHANGES = 4
SHOWN_CHARACTERS = 60


class InputError(ValueError):
    """Something that the user can mend: which file or option, why, and how."""

    def __init__(self, source: object, cause: str, fix: str) -> None:
        super().__init__(str(source), cause, fix)
        self.source, self.cause, self.fix = str(source), cause, fix

    def __str__(self) -> str:
        return f"{self.source}: {self.cause.rstrip('.')}. {self.fix}"


class Unwritable(InputError):
    """The fault lies with the place that is written to, and not with what was read."""


def describe_changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """The first few differences between two sets of settings, in words. Empty if there are none."""
    keys = [key for key in {**then, **now} if then.get(key) != now.get(key)]
    return "; ".join(
        f"{key} {_change(then.get(key), now.get(key))}" for key in keys[:NAMED_CHANGES]
    )


def _change(old: object, new: object) -> str:
    texts = ["unset" if value is None else str(value) for value in (old, new)]
    if all(len(text) <= SHOWN_CHARACTERS and "\n" not in text for text in texts):
        return "was {} and is now {}".format(*texts)
    return "is new" if old is None else "is gone" if new is None else "has changed"


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Refuse a name that is not among `choices`, and suggest the nearest."""
    if value not in choices:
        hint = "".join(f"Did you mean {near}? " for near in get_close_matches(value, choices, n=1))
        raise InputError(what, f"{value!r} is unknown", f"{hint}Choose from {', '.join(choices)}.")


def require_whole(name: str, value: object, low: int, high: int | None = None) -> None:
    """Refuse an option that is not a whole number from `low` to `high`."""
    if isinstance(value, Integral) and low <= int(value) and (high is None or int(value) <= high):
        return
    span = f"of {low:,} or more" if high is None else f"from {low:,} to {high:,}"
    raise InputError(name, f"{value!r} is not allowed", f"Give a whole number {span}.")
