"""Every hyperparameter: a preset, and over it the user's own TOML file."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from importlib.resources import files
from typing import Any

from pydantic import ValidationError

from worldclone.data.errors import InputError, check_choice
from worldclone.data.files import PathLike, user_path
from worldclone.data.toml import read_toml
from worldclone.models.backbone import BackboneShape
from worldclone.models.parts import Config
from worldclone.training.latent.autoencoder import AutoencoderSettings, GrwmSettings, VaeSettings
from worldclone.training.latent.dynamics import DiffusionTraining, DirectTraining
from worldclone.training.pose.pipeline import SurveySettings

PRESETS = ("tiny", "demo", "fast", "full", "paper")

Overrides = PathLike | Mapping[str, Any] | None
"""A TOML file, or the nested dictionary that it would hold."""


class Settings(Config):
    autoencoder: AutoencoderSettings
    vae: VaeSettings
    grwm: GrwmSettings
    backbone: BackboneShape
    diffusion: DiffusionTraining
    direct: DirectTraining
    survey: SurveySettings


def load_settings(preset: str = "fast", config: Overrides = None) -> Settings:
    """The preset, with the keys that `config` gives replaced."""
    check_choice("preset", preset, PRESETS)
    settings = Settings.model_validate(_preset(preset))
    if config is None:
        return settings
    source = "config" if isinstance(config, Mapping) else config
    changes = config if isinstance(config, Mapping) else read_toml(user_path(config))
    known = settings.model_dump()
    try:
        return Settings.model_validate(_merged(known, changes))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            hint = "".join(f"Did you mean {near}? " for near in _nearest(key, _keys(known)))
            raise InputError(
                source, f"{key} is not a setting", f"{hint}docs/training.md lists them all."
            ) from error
        raise InputError(
            source, f"{key}: {problem['msg']}", "Change it, or leave it to the preset."
        ) from error


def dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one, with keys such as `autoencoder.schedule.steps`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        nested = isinstance(value, Mapping)
        flat |= dotted(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def _preset(name: str) -> dict[str, Any]:
    """A preset's file gives only what differs from its `base`."""
    values = tomllib.loads((files(__package__) / "presets" / f"{name}.toml").read_text("utf-8"))
    return _merged(_preset(values.pop("base")), values) if "base" in values else values


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged


def _keys(table: Mapping[str, Any], prefix: str = "") -> list[str]:
    """The dotted name of every table and value."""
    keys = []
    for key, value in table.items():
        keys.append(prefix + key)
        if isinstance(value, Mapping):
            keys += _keys(value, f"{prefix}{key}.")
    return keys


def _nearest(key: str, keys: list[str]) -> list[str]:
    """The right name in the wrong table is likelier than a misspelling."""
    misplaced = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
    return get_close_matches(key, misplaced or keys, n=1, cutoff=0 if misplaced else 0.5)
