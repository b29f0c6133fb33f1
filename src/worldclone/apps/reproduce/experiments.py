"""Which clones each of the paper's experiments compares, and what it measures of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from worldclone.apps.reproduce.budget import Budget

SMALL, LARGE, MINECRAFT = WORLDS = ("M3x3", "M9x9", "MC")
"""The paper's names. A budget says which of our worlds stands for each."""
LATENT_METHODS = ("vae", "grwm")
LATENT_SIZES = (16, 32, 64, 128)

VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "": {},
    "control": {"grwm": {"slowness": 0.0, "uniformity": 0.0}},
    "no-slowness": {"grwm": {"slowness": 0.0}},
    "no-uniformity": {"grwm": {"uniformity": 0.0}},
    "no-projection": {"grwm": {"projection": 0}},
    "adjacent": {"grwm": {"pairs": "adjacent"}},
    **{f"latent-{size}": {"autoencoder": {"latent": size}} for size in LATENT_SIZES},
}
# Noise on the context steadies learned latents, but on a true pose it hides a whole step.
EXACT_CONTEXT = {"diffusion": {"context_level": 0}}


class Contender(NamedTuple):
    """A kind of clone, of which each seed trains one."""

    world: str
    method: str
    dynamics: str = "df"
    variant: str = ""

    @property
    def label(self) -> str:
        return " ".join(self[1:]).strip()


REPEATED = tuple(Contender(LARGE, method) for method in LATENT_METHODS)
"""Trained with several seeds, whose spread stands for that of every other contender."""


class Experiment(NamedTuple):
    title: str
    source: str
    measures: tuple[str, ...]
    contenders: list[Contender]


def _latent(worlds: tuple[str, ...], dynamics: tuple[str, ...] = ("df",)) -> list[Contender]:
    return [Contender(w, m, d) for w in worlds for d in dynamics for m in LATENT_METHODS]


def _poses(worlds: tuple[str, ...]) -> list[Contender]:
    return [Contender(w, method, "motion") for w in worlds for method in ("survey", "oracle")]


def _ablation(title: str, source: str, *variants: str) -> Experiment:
    changed = [Contender(LARGE, "grwm", "df", variant) for variant in variants]
    return Experiment(title, source, ("rollouts", "latents"), [*REPEATED, *changed])


EXPERIMENTS = {
    "bottleneck": Experiment(
        "Representation as the bottleneck",
        "Figure 1",
        ("rollouts",),
        [*_latent((SMALL,)), Contender(SMALL, "oracle"), *_poses((SMALL,))],
    ),
    "fidelity": Experiment(
        "Rollout fidelity",
        "Figure 3",
        ("rollouts",),
        [*_latent(WORLDS, ("df", "sd", "vd")), *_poses(WORLDS)],
    ),
    "long": Experiment(
        "Long rollouts",
        "Figures 4 to 6, 10 and 11",
        ("long",),
        [*_latent((LARGE, MINECRAFT)), *_poses((LARGE, MINECRAFT))],
    ),
    "probes": Experiment("Latent probes", "Table 1", ("latents",), _latent(WORLDS)),
    "clusters": Experiment("Latent clusters", "Figure 7", ("latents",), _latent(WORLDS)),
    "control": _ablation("The temporal encoder alone", "not in the paper", "control"),
    "regularisers": _ablation("The two regularisers", "Table 2", "no-uniformity", "no-slowness"),
    "projection": _ablation("The projection head", "Table 3, Figure 8", "no-projection"),
    "pairs": _ablation("All pairs or adjacent pairs", "Section 7.4", "adjacent"),
    "latent-size": Experiment(
        "Latent size",
        "Figure 9",
        ("rollouts",),
        [Contender(LARGE, m, "df", f"latent-{n}") for n in LATENT_SIZES for m in LATENT_METHODS],
    ),
    "worlds": Experiment("The worlds", "Figures 2, 12 and 13", (), []),
}


@dataclass(frozen=True)
class Setup:
    """One reproduction. `settings` are read once, so a preset's file may change while it runs."""

    folder: Path
    preset: str
    budget: Budget
    settings: dict[str, Any]

    def world(self, name: str) -> str:
        """Our world for one of the paper's."""
        return self.budget.worlds[WORLDS.index(name)]

    def training(self, contender: Contender) -> dict[str, Any]:
        """All the settings under which a contender is trained."""
        changes = EXACT_CONTEXT if contender.method == "oracle" else VARIANTS[contender.variant]
        settings = self.settings | {
            table: self.settings[table] | changes[table] for table in changes
        }
        scale = self.budget.mc_lambda_scale if contender.world == MINECRAFT else 1
        weights = {key: scale * settings["grwm"][key] for key in ("slowness", "uniformity")}
        return settings | {"grwm": settings["grwm"] | weights}

    def plain(self, contender: Contender) -> Contender:
        """Without a variant that changes nothing, such as the preset's own latent size."""
        plain = contender._replace(variant="")
        return plain if self.training(plain) == self.training(contender) else contender

    def seeds(self, contender: Contender) -> range:
        plain = self.plain(contender)
        if plain.variant:
            return range(self.budget.ablation_seeds)
        return range(self.budget.seeds if plain in REPEATED else 1)

    def stage_name(self, contender: Contender, seed: int, kind: str) -> str:
        """A clone shares a folder with its measurements, so that they are removed together."""
        label = self.plain(contender).label.replace(" ", "-")
        return f"{contender.world}/{label}-seed{seed}/{kind}"

    def path(self, stage_name: str) -> Path:
        return self.folder / "stages" / stage_name
