"""How much a reproduction records and measures: a preset's budget, and the user's changes."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, ValidationError

from worldclone.data.errors import InputError, check_choice
from worldclone.data.files import user_path
from worldclone.data.toml import read_toml
from worldclone.evaluation.probe import MIN_EPISODES, WARM_UP_FRAMES
from worldclone.models.parts import Config
from worldclone.training.settings import Overrides
from worldclone.worlds.catalogue import make_settings

MAX_SEEDS = 20


class Pace(Config):
    """Core-seconds for each."""

    autoencoder_step: PositiveFloat
    dynamics_step: PositiveFloat
    pose_method: PositiveFloat
    rollout_frame: PositiveFloat


class Budget(Config):
    worlds: tuple[str, str, str]
    """What stands for the paper's 3×3 maze, its 9×9 maze and its Minecraft map."""
    size: int
    map_seed: NonNegativeInt
    episodes: int = Field(ge=2)
    steps: int = Field(ge=2 * WARM_UP_FRAMES)
    held_out_episodes: int = Field(ge=MIN_EPISODES)
    held_out_steps: int = Field(ge=2 * WARM_UP_FRAMES)
    context: int = Field(ge=1)
    horizon: int = Field(ge=4)
    windows: int = Field(ge=2)
    pose_windows: int = Field(ge=2)
    """For `survey` and `oracle`, which take far longer to begin a rollout."""
    probe_frames: int = Field(ge=300)
    long_walks: int = Field(ge=2, le=256)
    long_steps: int = Field(ge=100, le=1_000_000, multiple_of=10)
    seeds: int = Field(ge=1, le=MAX_SEEDS)
    """For `vae` and `grwm` under `df` in the 9×9 maze."""
    ablation_seeds: int = Field(ge=1, le=MAX_SEEDS)
    mc_lambda_scale: NonNegativeFloat
    """Multiplies the weights of slowness and uniformity in the third world."""
    pace: Pace | Literal[False]


def load_budget(preset: str, changes: Overrides = None) -> Budget:
    """The preset's budget, with the keys that `changes` gives replaced."""
    presets = read_table("budgets.toml")
    check_choice("preset", preset, presets)
    source, own = "budget", changes or {}
    if not isinstance(own, Mapping):
        source, own = str(own), read_toml(user_path(own))
    for key in own:
        check_choice(source, key, Budget.model_fields)
    try:
        budget = Budget.model_validate({**presets["fast"], **presets[preset], **own})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            source, f"{problem['loc'][0]}: {problem['msg']}", "docs/reproduce.md lists the keys."
        ) from error
    if budget.held_out_steps + 1 < budget.context + budget.horizon:
        raise InputError(
            source, "a held-out episode is shorter than a rollout", "Raise held_out_steps."
        )
    for world in budget.worlds:
        make_settings(world, size=budget.size, map_seed=budget.map_seed)
    return budget


def read_table(name: str) -> dict[str, Any]:
    """One of this package's own TOML files."""
    return tomllib.loads((files(__package__) / name).read_text("utf-8"))
