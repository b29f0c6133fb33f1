"""The answer to one question about a recording."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    verdict: Literal["yes", "no", "cannot tell"]
    reason: str
    shift: int = 0
    """For actions that are not aligned: what `import --shift` must be to repair them."""
