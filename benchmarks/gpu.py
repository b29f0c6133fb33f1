"""CUDA against the CPU: do they agree, and how fast is CUDA beside the reference model?

    python benchmarks/gpu.py [--data DATA] [--parts WORD...]

Prints JSON, and exits with 1 if the devices disagree or a part fails. `--rehearse` runs the same
code briefly on the CPU alone, which checks the script and says nothing of a GPU.
"""

import argparse
import json
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import reference
import torch
from timing import median_seconds

import worldclone
from worldclone.clone import Clone, CloneInfo
from worldclone.models.autoencoder import Autoencoder, AutoencoderSpec
from worldclone.models.diffusion import DiffusionDynamics, DiffusionSpec
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.data.sampler import Clips
from worldclone.training.engine import loop, soap
from worldclone.training.engine.checkpoints import CheckpointManager, checkpointing
from worldclone.training.engine.distributed import DistributedContext
from worldclone.training.latent.autoencoder import train_grwm, train_vae
from worldclone.training.latent.dynamics import train_diffusion, train_direct
from worldclone.training.settings import load_settings

Rate = Callable[[], float]

CPU = torch.device("cpu")
SIZE = (reference.SIZE, reference.SIZE)
HORIZON = 48
STAGES = ("autoencoder", "diffusion", "direct")
TRAINING_TARGET, ROLLOUT_TARGET, CLONE_TARGET_S = 2, 10, 60
# The devices draw different noise for the autoencoder. `direct` draws none.
LOSS_TOLERANCES = {"autoencoder": 0.1, "direct": 0.02}
PIXEL_TOLERANCE = 2
"""The mean difference between two rollouts, of 255 levels."""
WEIGHT_TOLERANCE = 1e-4
"""Between a run that was stopped and continued, and one that was not."""
STOPPED_STEP = 20
"""Of the 30 in a stage, so the stage ends before a second stop."""
REFERENCE_SIZE = {
    "autoencoder": {
        "latent": reference.LATENT,
        # Its encoder has one block a stage, its decoder two, and both two more in the middle.
        "cnn": {"grid": reference.SIZE, "channels": [64, 64, 128, 128], "blocks": 2},
    },
    "vae": {"frames": reference.TRAINING_BATCH},
    "backbone": {"window": reference.CONTEXT + 1},
}


@contextmanager
def logged_steps(device: torch.device) -> Iterator[list[tuple[float, float]]]:
    """The time and the loss of each training step in the block."""
    steps: list[tuple[float, float]] = []
    checkpoints = CheckpointManager(
        DistributedContext(device), log=lambda **r: steps.append((time.perf_counter(), r["loss"]))
    )
    with checkpointing(checkpoints), patch.object(loop, "LOG_STEPS", 1):
        torch.manual_seed(0)
        yield steps


def mean_losses(dataset: TrainingSet, device: torch.device, launch: str) -> dict[str, float]:
    """Of the `tiny` preset, from the same weights and on the same clips."""
    settings = load_settings("tiny", {stage: {"launch": launch} for stage in STAGES})
    with logged_steps(device) as first:
        train_grwm(dataset, settings.autoencoder, settings.grwm, device)
    walks = [(dataset[i].frames.mean((1, 2)) / 255, dataset.actions[i]) for i in range(8)]
    with logged_steps(device) as second:
        train_direct(walks, dataset.action_space, settings.backbone, settings.direct, device)
    runs = {"autoencoder": first, "direct": second}
    return {stage: statistics.mean(loss for _, loss in steps) for stage, steps in runs.items()}


def losses_agree(dataset: TrainingSet, device: torch.device, launch: str) -> dict[str, Any]:
    ours, expected = mean_losses(dataset, device, launch), mean_losses(dataset, CPU, "eager")
    gaps = {stage: abs(ours[stage] / expected[stage] - 1) for stage in ours}
    return {"gaps": gaps, "ok": all(gaps[stage] <= LOSS_TOLERANCES[stage] for stage in gaps)}


def resumes(data: worldclone.Recording, scratch: Path, launch: str) -> dict[str, Any]:
    """A `tiny` run that gets Ctrl-C in each of its two stages, against one that does not."""
    config = {stage: {"launch": launch} for stage in STAGES}
    options = {"method": "grwm", "dynamics": "df", "preset": "tiny", "config": config}
    train = partial(worldclone.train, data, check=False, holdout=0, **options)
    whole, draw, draws = train(scratch / f"whole-{launch}"), Clips.draw, []

    def interrupted(*arguments: Any) -> Any:
        draws.append(arguments[0])
        if draws.count(arguments[0]) == STOPPED_STEP + 1:
            signal.raise_signal(signal.SIGINT)
        return draw(*arguments)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    stops = 2
    for _ in range(stops):
        with patch.object(Clips, "draw", interrupted), suppress(KeyboardInterrupt):
            train(scratch / f"stopped-{launch}")
            stops -= 1
    parts = [(c.codec, c.dynamics) for c in (whole, train(scratch / f"stopped-{launch}"))]
    weights = zip(*(torch.nn.ModuleList(both).parameters() for both in parts), strict=True)
    gap = max((ours - theirs).abs().max().item() for ours, theirs in weights)
    return {"stops": stops, "weight_gap": gap, "ok": stops == 2 and gap <= WEIGHT_TOLERANCE}


def step_times(dataset: TrainingSet, device: torch.device, launch: str) -> dict[str, float]:
    """Milliseconds a step in each stage of `fast`: the mean over one of SOAP's cycles."""
    cycle = 1 if device == CPU else soap.BASIS_STEPS
    changes = {"launch": launch, "schedule": {"steps": cycle + max(1, cycle // 2)}}
    settings = load_settings("tiny" if device == CPU else "fast", dict.fromkeys(STAGES, changes))
    rng, latent = np.random.default_rng(0), settings.autoencoder.latent
    walks = [(rng.normal(size=(len(a) + 1, latent)), a) for a in dataset.actions]
    shared = walks, dataset.action_space, settings.backbone
    times = {}
    for stage, train in {
        "grwm": partial(train_grwm, dataset, settings.autoencoder, settings.grwm),
        "df": partial(train_diffusion, "df", *shared, settings.diffusion),
        "direct": partial(train_direct, *shared, settings.direct),
    }.items():
        with logged_steps(device) as steps:
            train(device)
        times[stage] = round(1000 * (steps[-1][0] - steps[-1 - cycle][0]) / cycle, 1)
    return times


def training_rate(dataset: TrainingSet, device: torch.device, launch: str) -> float:
    """Frames a second of an autoencoder of the reference's size, with batches drawn as usual."""
    changes = {"launch": launch, "schedule": {"steps": 4 if device == CPU else 50}}
    config = REFERENCE_SIZE | {"autoencoder": REFERENCE_SIZE["autoencoder"] | changes}
    settings = load_settings("paper", config)
    with logged_steps(device) as steps:
        train_vae(dataset, settings.autoencoder, settings.vae, device)
    return settings.vae.frames / float(np.median(np.diff([moment for moment, _ in steps])))


def rollout_rate(device: torch.device, launch: str) -> float:
    """Frames a second of one `df` rollout at the reference's size, encoded and decoded."""
    settings, actions = load_settings("paper", REFERENCE_SIZE), reference.ACTIONS
    shapes = settings.autoencoder.model_dump(include={"latent", "features", "cnn"})
    codec = Autoencoder(AutoencoderSpec(size=SIZE, actions=actions, temporal=None, **shapes))
    spec = {"shape": settings.backbone, "diffusion": settings.diffusion, "variant": "df"}
    dynamics = DiffusionDynamics(DiffusionSpec(latent=reference.LATENT, actions=actions, **spec))
    known = {"preset": "paper", "seed": 0, "settings": {}, "episodes": []}
    info = CloneInfo(method="vae", dynamics="df", size=SIZE, actions=[*range(actions)], **known)
    clone = Clone(codec, dynamics, info).to(device)
    if launch == "graph":
        dynamics.use_cuda_graphs()
    frames = np.zeros((1, reference.CONTEXT, *SIZE, 3), np.uint8)
    moves = np.zeros((1, reference.CONTEXT - 1 + HORIZON), int)
    return HORIZON / median_seconds(lambda: clone.rollout(frames, moves), repeats=2)


def reference_rate(rate: Rate, device: torch.device) -> float:
    if device == CPU:
        return rate()

    def waiting(work: Callable[[], object], repeats: int = 3) -> float:
        return median_seconds(lambda: (work(), torch.cuda.synchronize()), repeats)

    # `with device` would add Python's time to every operation, and so flatter us.
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    try:
        with patch.object(reference, "median_seconds", waiting):
            return rate()
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


def beside(rate: Rate, baseline: Rate, target: float) -> dict[str, Any]:
    ours, theirs = rate(), baseline()
    row = {"frames_per_s": ours, "reference": theirs, "ratio": ours / theirs}
    return {key: round(value, 1) for key, value in row.items()} | {"met": ours >= target * theirs}


def clone_agrees(data: worldclone.Recording, out: Path, **options: Any) -> dict[str, Any]:
    """Train on the default device, then roll out there, eagerly and as graphs, and on the CPU."""
    start = time.perf_counter()
    worldclone.train(data, out, **options)
    seconds = time.perf_counter() - start
    clone, episode = worldclone.load(out), data[0]
    # Few steps, as a learned world can magnify rounding over many.
    clip = episode.frames[None, : reference.CONTEXT], episode.actions[None, : reference.CONTEXT + 7]
    expected, eager = worldclone.load(out, CPU).rollout(*clip).astype(float), clone.rollout(*clip)
    clone.dynamics.use_cuda_graphs()
    gaps = [float(np.abs(ours - expected).mean()) for ours in (eager, clone.rollout(*clip))]
    row = {"clone": repr(clone), "seconds": round(seconds, 1), "met": seconds <= CLONE_TARGET_S}
    row |= {"held_out": clone.info.notes.get("held_out"), "pixel_gaps": gaps}
    return row | {"ok": max(gaps) <= PIXEL_TOLERANCE}


def parts(
    data: worldclone.Recording, scratch: Path, gpu: torch.device
) -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
    dataset = TrainingSet(data, SIZE)
    training, rollout = (
        cache(partial(reference_rate, rate, gpu))
        for rate in (reference.training_rate, reference.rollout_rate)
    )
    launches = ("eager", "graph")
    for launch in launches:
        yield f"steps, {launch}", partial(step_times, dataset, gpu, launch)
        ours = partial(training_rate, dataset, gpu, launch)
        yield f"training, {launch}", partial(beside, ours, training, TRAINING_TARGET)
        ours = partial(rollout_rate, gpu, launch)
        yield f"rollout, {launch}", partial(beside, ours, rollout, ROLLOUT_TARGET)
    for launch in launches:
        yield f"losses, {launch}", partial(losses_agree, dataset, gpu, launch)
        yield f"resume, {launch}", partial(resumes, data, scratch, launch)
    if gpu != CPU:
        yield "losses, compile", partial(losses_agree, dataset, gpu, "compile")
        ours = partial(training_rate, dataset, gpu, "compile")
        yield "training, compile", partial(beside, ours, training, TRAINING_TARGET)
    preset = "tiny" if gpu == CPU else "fast"
    for method, launch in (("auto", "eager"), ("grwm", "eager"), ("grwm", "graph")):
        config = {stage: {"launch": launch} for stage in STAGES}
        options = {"method": method, "preset": preset, "config": config}
        out = scratch / f"{method}-{launch}"
        yield f"clone, {method}, {launch}", partial(clone_agrees, data, out, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="square frames; by default maze9 is recorded")
    parser.add_argument("--parts", nargs="+", default=[""], help="how their names begin")
    parser.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch finds no CUDA device")
    gpu = CPU if options.rehearse else torch.device("cuda")

    results: dict[str, Any] = {}
    with TemporaryDirectory() as scratch:
        walks = {"episodes": 400, "steps": 250, "size": reference.SIZE}
        path = options.data or worldclone.record("maze9", Path(scratch, "data"), **walks).path
        for name, part in parts(worldclone.Recording(path), Path(scratch), gpu):
            if not name.startswith(tuple(options.parts)):
                continue
            try:
                results[name] = part()
            except Exception as error:  # one part must not cost the others
                traceback.print_exc()
                results[name] = {"ok": False, "error": repr(error)}
            print(name, results[name], file=sys.stderr)
    if not results:
        parser.error("no part's name begins so")
    hardware = "none" if gpu == CPU else torch.cuda.get_device_name()
    print(json.dumps({"gpu": hardware, "threads": torch.get_num_threads()} | results, indent=1))
    sys.exit(not all(row.get("ok", True) for row in results.values()))


if __name__ == "__main__":
    main()
