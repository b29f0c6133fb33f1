"""What training found out about a clone, as labelled and rounded values."""

from collections.abc import Callable
from typing import Any

from worldclone.clone import Clone
from worldclone.evaluation.lineup import short_name
from worldclone.scoring.summary import figure

SURVEY_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "momentum": ("Momentum", lambda found: "yes" if found else "no"),
    "field_of_view_degrees": ("Field of view", "{:.1f}°".format),
    "placed": ("Training frames on the map", "{:.1%}".format),
    "explained": ("Held-out frames that it explains", "{:.1%}".format),
    "decoder_mse": ("MSE on training frames", figure),
}
MOST_MOTIONS = 12


def describe(clone: Clone) -> dict[str, str]:
    info = clone.info
    rows = {"Name": short_name(clone.file)} if clone.file else {}
    rows |= {"Method": info.method, "Dynamics": info.dynamics, "Preset": info.preset}
    rows["Size"] = "{}×{}".format(*info.size)
    if "training_steps" in info.notes:
        rows["Steps of data"] = f"{info.notes['training_steps']:,}"
    survey = info.notes.get(info.method, {})
    for key, (label, text) in SURVEY_FIGURES.items():
        if key in survey:
            rows[label] = text(survey[key])
    names = dict(enumerate(info.action_names))
    for action, motion in zip(info.actions[:MOST_MOTIONS], survey.get("motions", ()), strict=False):
        rows[f"Action {action} {names.get(action, '')}".strip()] = _motion(motion)
    return rows


def _motion(motion: dict[str, float]) -> str:
    parts = (
        (round(motion["ahead"], 2), "{:.2f} steps", "ahead", "back"),
        (round(motion["left"], 2), "{:.2f} steps", "left", "right"),
        (round(motion["turn_degrees"], 1), "turns {:.1f}°", "left", "right"),
    )
    said = [
        f"{text.format(abs(x))} {more if x > 0 else less}" for x, text, more, less in parts if x
    ]
    return ", ".join(said) or "nothing"
