"""The results in words and as a table of text, for the terminal and the report alike."""

from typing import Any

from worldclone.scoring.summary import figure, horizon_text

BASELINES = {"mean_frame": "mean frame", "last_frame": "last frame", "replay": "replay"}


def protocol_line(results: dict[str, Any]) -> str:
    protocol = results["protocol"]
    windows, (height, width) = protocol["windows"], protocol["size"]
    episodes = len({episode for episode, _ in windows})
    return (
        f"{len(windows)} windows from {episodes} held-out episodes at {height}×{width}: "
        f"{protocol['context']} true frames, then {protocol['horizon']} steps from actions alone"
    )


def table(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header, then a row for each clone and trivial predictor. Empty columns are left out."""
    rows = [_clone_cells(clone) for clone in results["clones"]]
    rows += [_error_cells(name, found, found) for name, found in baselines(results).items()]
    header = [column for column in rows[0] if any(row.get(column) for row in rows)]
    return header, [[row.get(column, "") for column in header] for row in rows]


def baselines(results: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The trivial predictors that were measured, by their names."""
    found = results["baselines"]
    return {name: found[key] for key, name in BASELINES.items() if found[key]}


def _error_cells(name: str, mse: dict[str, Any], scores: dict[str, Any]) -> dict[str, str]:
    return {
        "Clone": name,
        "Rollout MSE": figure(mse["mean"]),
        "95% interval": " to ".join(map(figure, mse["interval"] or [])),
        "Median": figure(mse["median"]),
        "PSNR": f"{scores['psnr']:.1f} dB",
        "SSIM": f"{scores['ssim']:.3f}",
    }


def _clone_cells(clone: dict[str, Any]) -> dict[str, str]:
    horizon, probe = clone["faithful_horizon"], clone["probe_mse"]
    position, confidence = clone["position_error"], clone["confidence"]
    return _error_cells(clone["name"], clone["rollout_mse"], clone) | {
        "Faithful horizon": horizon_text(horizon) if horizon else "",
        "Probe MSE": "" if probe is None else figure(probe),
        "Position error": f"{figure(position['median'])} steps" if position else "",
        "Confidence": f"{confidence['mean']:.2f} of 1" if confidence else "",
    }
