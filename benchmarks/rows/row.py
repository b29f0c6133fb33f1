"""What a row of the table is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

GROWTH = 10


class Given(NamedTuple):
    inputs: Path
    """Holds the input that the row `needs`."""
    new_folder: Callable[[], str]
    clone: Path | None
    data: Path | None


class Work(NamedTuple):
    run: Callable[[], Any]
    amount: int
    """In the row's unit."""
    times_itself: bool = False
    """Then `run` returns its seconds."""


Prepare = Callable[[int], Work]
"""A size → the work that is timed."""


class Targets(NamedTuple):
    ratios: Mapping[str, float] = {}
    """The least, for some of the row's baselines."""
    least_rate: float | None = None
    most_ms: float | None = None
    most_first_s: float | None = None
    most_mb: float | None = None


@dataclass(frozen=True)
class Row:
    name: str
    setup: Callable[[Given], Prepare]
    small: int
    unit: str
    baselines: list[str]
    targets: Targets = field(default_factory=Targets)
    by_dynamics: Mapping[str, Targets] = field(default_factory=dict)
    """In the place of `targets`, for a clone with such dynamics."""
    slow: bool = False
    """Then the small input runs only once."""
    fixed: bool = False
    """Then the work does not grow with its input, and only the larger one runs."""
    needs: str | None = None
    clones: int = 0
    """How many of the given clones run it, besides those that `by_dynamics` names."""
    needs_data: bool = False


def repeated(call: Callable[[], Any], each: int = 1) -> Prepare:
    """For a call whose input is the number of times that it is made, with `each` units a time."""

    def run(times: int) -> None:
        for _ in range(times):
            call()

    return lambda times: Work(lambda: run(times), times * each)
