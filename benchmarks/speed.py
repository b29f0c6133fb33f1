"""Training, rollout and sampler speed, as ratios to the reference model. Prints JSON."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import reference
import torch

import worldclone
from worldclone.models.backbone import BackboneShape
from worldclone.models.diffusion import DiffusionDynamics, DiffusionSpec
from worldclone.training.corpus import Corpus
from worldclone.training.latent import train_grwm, train_vae
from worldclone.training.settings import load_settings

TRAINING_TARGET, SAMPLER_TARGET = 100, 2
ROLLOUT_TARGETS = {"df": 25, "direct": 100}
TRAINING_STEPS = 300
HORIZON = 48
CPU = torch.device("cpu")


def compared(rate: float, baseline: float, target: float | None) -> dict[str, Any]:
    row = {"frames_per_s": round(rate, 1), "ratio": round(rate / baseline, 1)}
    return (
        row if target is None else row | {"target_ratio": target, "met": rate >= target * baseline}
    )


def training(data: Path) -> dict[str, Any]:
    """The autoencoders of `fast`, with the reading of the data included."""
    settings = load_settings("fast", {"autoencoder": {"schedule": {"steps": TRAINING_STEPS}}})
    shared, grwm = settings.autoencoder, settings.grwm
    corpus = Corpus(worldclone.Recording(data), (reference.SIZE, reference.SIZE))
    baseline = reference.training_rate()
    start = time.perf_counter()
    train_vae(corpus, shared, settings.vae, CPU)
    middle = time.perf_counter()
    train_grwm(corpus, shared, grwm, CPU)
    vae_steps = TRAINING_STEPS / (middle - start)
    grwm_clips = grwm.clips * TRAINING_STEPS / (time.perf_counter() - middle)
    return {
        "reference_frames_per_s": round(baseline, 1),
        "vae": compared(vae_steps * settings.vae.frames, baseline, TRAINING_TARGET),
        "grwm": compared(grwm_clips * grwm.clip_length, baseline, TRAINING_TARGET),
        "grwm_decoded_frames_only": compared(grwm_clips * grwm.decoded, baseline, None),
    }


def rollout_rate(clone: worldclone.Clone) -> float:
    """Frames a second of one `rollout`: encoding, stepping and decoding."""
    random = np.random.default_rng(0)
    frames = random.integers(0, 256, (1, reference.CONTEXT, *clone.info.size, 3), np.uint8)
    actions = random.choice(clone.info.actions, (1, reference.CONTEXT - 1 + HORIZON))
    return HORIZON / reference.median_seconds(lambda: clone.rollout(frames, actions), repeats=9)


def rollouts(paths: list[Path]) -> dict[str, Any]:
    clones = {str(path): worldclone.load(path, CPU) for path in paths}
    baseline = reference.rollout_rate(steps=HORIZON)
    return {"reference_frames_per_s": round(baseline, 1)} | {
        name: compared(rollout_rate(clone), baseline, ROLLOUT_TARGETS.get(clone.info.dynamics))
        for name, clone in clones.items()
    }


@torch.inference_mode()
def sampler() -> dict[str, Any]:
    """Our cached sampler with the reference's width, depth and context, for one stream."""
    shape = BackboneShape(
        width=reference.WIDTH,
        layers=reference.LAYERS,
        heads=reference.HEADS,
        hidden=reference.HIDDEN * 2 // 3,  # a gated MLP of as many weights has three matrices
        window=reference.CONTEXT + 1,
        condition=reference.WIDTH,
    )
    spec = DiffusionSpec(
        shape=shape,
        latent=reference.LATENT,
        actions=reference.ACTIONS,
        variant="df",
        diffusion=load_settings("paper").diffusion,
    )
    model = DiffusionDynamics(spec).eval()
    context = torch.randn(1, reference.CONTEXT, reference.LATENT)
    actions = torch.zeros(1, HORIZON, dtype=torch.long)
    between = actions[:, : reference.CONTEXT - 1]
    seconds = reference.median_seconds(lambda: model.run(model.start(context, between, 0), actions))
    baseline = reference.sampler_rate()
    return {
        "reference_frames_per_s": round(baseline, 1),
        "cached": compared(HORIZON / seconds, baseline, SAMPLER_TARGET),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="*", type=Path, help="time a single rollout of each")
    parser.add_argument("--data", type=Path, help="time training on these square frames")
    options = parser.parse_args()

    result: dict[str, Any] = {"threads": torch.get_num_threads(), "sampler": sampler()}
    if options.clones:
        result["rollout"] = rollouts(options.clones)
    if options.data:
        result["training"] = training(options.data)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
