"""The one error for bad input."""

from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user can mend: which file or option, why, and how."""

    def __init__(self, source: object, cause: str, fix: str) -> None:
        super().__init__(str(source), cause, fix)
        self.source, self.cause, self.fix = str(source), cause, fix

    def __str__(self) -> str:
        return f"{self.source}: {self.cause.rstrip('.')}. {self.fix}"


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Refuse a name that is not among `choices`, and suggest the nearest."""
    if value not in choices:
        hint = "".join(f"Did you mean {near}? " for near in get_close_matches(value, choices, n=1))
        raise InputError(what, f"{value!r} is unknown", f"{hint}Choose from {', '.join(choices)}.")
