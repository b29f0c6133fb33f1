"""Training, and the commands that train. Whole runs use `tiny`; `fidelity.py` times `fast`."""

from functools import partial

import worldclone
from rows.row import Given, Prepare, Row, Targets, Work

SIDE_PIXELS = 32
STEPS = 100
"""Of each episode."""


def autoencoder(method: str, given: Given) -> Prepare:
    """That of `fast`, with the reading of the data. GRWM decodes only some frames of each clip."""
    import torch

    from worldclone.training.data.dataset import TrainingSet
    from worldclone.training.latent import autoencoder as latent
    from worldclone.training.settings import load_settings

    dataset = TrainingSet(
        worldclone.Recording(given.inputs / "maze/40"), (SIDE_PIXELS, SIDE_PIXELS)
    )

    def prepare(steps: int) -> Work:
        settings = load_settings("fast", {"autoencoder": {"schedule": {"steps": steps}}})
        own = getattr(settings, method)
        train = getattr(latent, f"train_{method}")
        frames = own.frames if method == "vae" else own.clips * own.clip_length
        run = partial(train, dataset, settings.autoencoder, own, torch.device("cpu"))
        return Work(run, steps * frames)

    return prepare


def whole(method: str, given: Given) -> Prepare:
    def prepare(episodes: int) -> Work:
        data, out = given.inputs / f"maze/{episodes}", given.new_folder()
        run = partial(worldclone.train, data, out, method=method, preset="tiny")
        return Work(run, episodes * (STEPS + 1))

    return prepare


def demo(given: Given) -> Prepare:
    from worldclone.apps.demo import Plan

    def prepare(episodes: int) -> Work:
        sizes = {"episodes": episodes, "steps": STEPS, "held_out_episodes": 3, "held_out_steps": 80}
        sizes |= {"film_steps": 20, "strip_steps": 56}
        plan = Plan("maze3", SIDE_PIXELS, ("vae",), "tiny", step=0.25, **sizes)
        return Work(partial(worldclone.demo, given.new_folder(), plan), episodes * (STEPS + 1))

    return prepare


def reproduce(given: Given) -> Prepare:
    def prepare(episodes: int) -> Work:
        budget = {"worlds": ["maze3"] * 3, "episodes": episodes, "steps": STEPS, "seeds": 1}
        options = {"preset": "tiny", "budget": budget, "jobs": 1}
        run = partial(worldclone.reproduce, "control", given.new_folder(), **options)
        return Work(run, episodes * (STEPS + 1))

    return prepare


def sampler(given: Given) -> Prepare:
    """Our cached sampler with the reference's width, depth and context, for one stream."""
    import reference
    import torch

    from worldclone.models.backbone import BackboneShape
    from worldclone.models.diffusion import DiffusionDynamics, DiffusionSpec
    from worldclone.training.settings import load_settings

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

    @torch.inference_mode()
    def run(steps: int) -> None:
        state = model.start(context, torch.zeros(1, reference.CONTEXT - 1, dtype=torch.long), 0)
        model.run(state, torch.zeros(1, steps, dtype=torch.long))

    return lambda steps: Work(partial(run, steps), steps)


ONE_PASS = ["training"]
ROWS = [
    *(
        Row(
            f"train {method}, the autoencoder of fast",
            partial(autoencoder, method),
            10,
            "frames",
            ["training"],
            Targets({"training": 100}),
            slow=True,
            needs="maze",
        )
        for method in ("vae", "grwm")
    ),
    *(
        Row(
            f"train {method}, all of tiny",
            partial(whole, method),
            40,
            "frames of data",
            ONE_PASS,
            slow=True,
            needs="maze",
        )
        for method in ("grwm", "survey")
    ),
    Row("demo, with a tiny vae", demo, 8, "frames of data", ONE_PASS, slow=True),
    Row("reproduce control, tiny", reproduce, 8, "frames of data", ONE_PASS, slow=True),
    Row(
        "sampler at the reference's size",
        sampler,
        5,
        "steps",
        ["sampling"],
        Targets({"sampling": 2}),
    ),
]
