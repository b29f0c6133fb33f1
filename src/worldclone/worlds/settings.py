"""Everything that fixes a world, with its limits."""

from __future__ import annotations

from dataclasses import dataclass

from worldclone.data.errors import InputError, check_choice, require_whole
from worldclone.worlds.moves import DEFAULT_MOVES, MOVES

MIN_SIZE, MAX_SIZE = 8, 1024  # pixels
MIN_TURN, MAX_TURN = 1.0, 120.0  # degrees
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Settings:
    """Equal settings give equal worlds. A `step` or `turn` of None is the world's own."""

    name: str
    size: tuple[int, int] = (64, 64)  # height and width in pixels
    map_seed: int = 0
    step: float | None = None  # in the units of the poses
    turn: float | None = None  # degrees
    moves: tuple[str, ...] = DEFAULT_MOVES
    physics: bool = False
    map: str | None = None  # the text of a drawn maze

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

    def _check_moves(self) -> None:
        for name in self.moves:
            check_choice("moves", name, MOVES)
            if self.moves.count(name) > 1:
                raise InputError("moves", f"{name!r} is listed twice", "List each move once.")
        if "forward" not in self.moves or not {"left", "right"} & set(self.moves):
            raise InputError(
                "moves",
                "a walker cannot explore with these alone",
                "Include forward, and left or right.",
            )
