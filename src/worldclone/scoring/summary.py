"""A clone's grade as text, for `train`, `inspect`, the report and the player."""

from typing import Any

UNGRADED = "It has no grade: nothing was held out, or a release before 0.4.0 trained it."
FEW_WINDOWS = 20
FIGURES = {
    "rollout_mse": "Rollout MSE",
    "mean_frame_mse": "The mean frame",
    "reconstruction_mse": "Encoding and decoding alone",
    "shuffled_mse": "With shuffled actions",
}


def figure(value: float) -> str:
    """Three significant digits, so that small errors stay apart."""
    return f"{value:#.3g}" if value else "0"


def horizon_text(horizon: dict[str, Any]) -> str:
    steps = f"{horizon['median']:,.1f}".removesuffix(".0")
    return f"{'≥ ' * horizon['censored']}{steps} step{'s' * (steps != '1')}"


def grade_line(notes: dict[str, Any]) -> str:
    return f"Grade: {notes['grade']}. {notes['limit']}" if "grade" in notes else UNGRADED


def held_out_rows(notes: dict[str, Any]) -> dict[str, str]:
    """Each figure that training measured, under its label."""
    found = notes.get("held_out") or {}
    rows = {label: figure(found[k]) for k, label in FIGURES.items() if found.get(k) is not None}
    if horizon := found.get("faithful_horizon"):
        rows["Faithful horizon"] = horizon_text(horizon)
    return rows


def held_out_line(notes: dict[str, Any]) -> str:
    """What those figures rest on."""
    found = notes["held_out"]
    line = f"{found['windows']} windows of the walks that training held out"
    if "context" in found:
        line += f", each {found['context']} true frames and then {found['horizon']} steps"
    if found["windows"] < FEW_WINDOWS:
        line += " (few, so the figures are uncertain)"
    if found.get("seen_by_autoencoder"):
        line += " (the reused autoencoder was trained on some, so the figures flatter)"
    return line
