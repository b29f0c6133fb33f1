"""The description that a clone's file holds."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt

from worldclone.models.parts import Config
from worldclone.simulation.axes import Axes


class CloneInfo(Config):
    """How a clone was made."""

    method: str
    dynamics: str
    size: tuple[PositiveInt, PositiveInt]
    actions: list[int]
    """The action numbers that the data held, in rising order. Empty for continuous actions."""
    action_names: list[str] = Field(default_factory=list)
    """Of actions 0, 1, …, where the data named them."""
    action_shape: tuple[PositiveInt, ...] = ()
    """(K,) for continuous actions: every array of actions then has a last axis of K floats."""
    action_bounds: list[tuple[float, float]] = Field(default_factory=list)
    """The least and the greatest value that the data held, for each of those K parts."""
    action_effects: dict[str, list[float]] = Field(default_factory=dict)
    """How each action, or each part, moves the picture: its slide, rise, zoom and change."""
    source: dict[str, Any] = Field(default_factory=dict)
    """How the recording was made."""
    preset: str
    seed: int
    settings: dict[str, Any]
    episodes: list[str]
    """The fingerprints of the episodes that training saw."""
    origins: list[str] = Field(default_factory=list)
    """Those of what `import` made these episodes from."""
    held_out: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """Some of `episodes` → the frame from which they only served to check the clone."""
    axes: Axes = Axes()
    """Of `Clone.pose`, `place`, `depth` and `map`."""
    notes: dict[str, Any] = Field(default_factory=dict)
    """What training found: the grade, why `auto` chose its method, and the survey's figures."""
