"""Everything that fixes a world, with its limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from numbers import Real
from typing import Any

from worldclone.data.errors import InputError, check_choice, require_whole
from worldclone.worlds.moves import DEFAULT_MOVES, LOOKS, MOVES

MIN_SIZE, MAX_SIZE = 8, 1024  # pixels
MIN_TURN, MAX_TURN = 1.0, 120.0  # degrees
MAX_SEED = 2**32 - 1
UP_AXES = ("x", "y", "z", "-x", "-y", "-z")
MIN_SCALE, MAX_SCALE = 1e-6, 1e6
MAX_INERTIA = 0.95
MAX_DELAY = 16  # steps
MAX_BOX_SIDE = 256  # blocks
MAX_COORDINATE = 30_000_000  # blocks, where Minecraft's world ends

Box = tuple[int, int, int, int]  # the first and the last block, as Minecraft's x and z


@dataclass(frozen=True)
class Settings:
    """Equal settings give equal worlds. A `step` or `turn` of None is the world's own."""

    name: str
    size: tuple[int, int] = (64, 64)  # height and width in pixels
    map_seed: int = 0
    step: float | None = None  # in the units of the poses
    turn: float | None = None  # degrees
    moves: tuple[str, ...] = DEFAULT_MOVES  # none, where the actions are continuous
    physics: bool = False
    map: str | None = None  # the text of a drawn maze
    box: Box | None = None
    image_key: str | None = None
    reseed: bool = False
    up: str | None = None  # a mesh file's axis
    scale: float | None = None  # metres in a mesh file's unit
    inertia: float | None = None  # the share of its speeds that a mesh's physics keeps in a step
    delay: int | None = None  # steps before it answers to a command

    @property
    def argument(self) -> str:
        """What follows the colon in a name such as "gym:ID"."""
        return self.name.partition(":")[2]

    def describe(self) -> dict[str, Any]:
        """As JSON."""
        return asdict(self) | {
            "size": [int(side) for side in self.size],
            "map_seed": int(self.map_seed),
            "moves": list(self.moves),
            "box": self.box and list(self.box),
        }

    @classmethod
    def described_by(cls, source: Mapping[str, Any]) -> Settings:
        """The inverse of `describe`. Other keys are ignored."""
        known = {each.name: source[each.name] for each in fields(cls) if each.name in source}
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in known.items()
        }
        return cls(**values)

    def __post_init__(self) -> None:
        if len(self.size) != 2:
            raise InputError("size", f"it has {len(self.size)} sides", "Give height and width.")
        for side in self.size:
            require_whole("size", side, MIN_SIZE, MAX_SIZE)
        require_whole("map_seed", self.map_seed, 0, MAX_SEED)
        if self.turn is not None and not MIN_TURN <= self.turn <= MAX_TURN:
            raise InputError(
                "turn", f"{self.turn} is not allowed", f"Give {MIN_TURN:g} to {MAX_TURN:g} degrees."
            )
        self._check_moves()
        self._check_mesh()

    def _check_mesh(self) -> None:
        if self.up is not None:
            check_choice("up", self.up, UP_AXES)
        for name, low, high in (("scale", MIN_SCALE, MAX_SCALE), ("inertia", 0, MAX_INERTIA)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and low <= float(value) <= high):
                raise InputError(name, f"{value!r} is not allowed", f"Give {low:g} to {high:g}.")
        if self.delay is not None:
            require_whole("delay", self.delay, 0, MAX_DELAY)
        if not self.physics and (self.inertia, self.delay) != (None, None):
            raise InputError("physics", "only it has inertia and a delay", "Add --physics.")

    def _check_moves(self) -> None:
        for name in self.moves:
            check_choice("moves", name, [*MOVES, *LOOKS])
            if self.moves.count(name) > 1:
                raise InputError("moves", f"{name!r} is listed twice", "List each move once.")
        explores = "forward" in self.moves and {"left", "right"} & set(self.moves)
        if not explores and (self.moves or not self.physics):
            raise InputError(
                "moves",
                "a walker cannot explore with these alone",
                "Include forward, and left or right.",
            )


def read_box(box: str | Sequence[int]) -> Box:
    """Two opposite corners as x, z, x, z, in numbers or in text -> west, north, east, south."""
    try:
        numbers: Any = box
        if isinstance(box, str):
            numbers = map(int, box.replace("−", "-").replace(",", " ").split())
        x0, z0, x1, z1 = numbers
    except (TypeError, ValueError) as error:
        raise InputError(
            "box", f"{box!r} is not four whole numbers", "Give two opposite corners as X,Z,X,Z."
        ) from error
    for value in (x0, z0, x1, z1):
        require_whole("box", value, -MAX_COORDINATE, MAX_COORDINATE)
    (west, east), (north, south) = sorted(map(int, (x0, x1))), sorted(map(int, (z0, z1)))
    if max(east - west, south - north) >= MAX_BOX_SIDE:
        raise InputError(
            "box",
            f"it spans {east - west + 1}×{south - north + 1} blocks",
            f"Keep each side to {MAX_BOX_SIDE}.",
        )
    return west, north, east, south
