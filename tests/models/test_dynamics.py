"""The backbone, its cache and the samplers, with random weights."""

import pytest
import torch
import torch.nn.functional as F

from worldclone.models import noise
from worldclone.models.diffusion import (
    INITIAL_LOG_SPREAD,
    VARIANTS,
    DiffusionDynamics,
    DiffusionSpec,
)
from worldclone.models.direct import DirectDynamics, DirectSpec
from worldclone.training.settings import load_settings

KINDS = ["df", "sd", "vd", "direct"]
LATENT, ACTIONS = 3, 4
ALPHA_BAR = noise.alpha_bar(1000, 10.0).float()


def build(kind, window=3, **diffusion):
    torch.manual_seed(0)
    diffusion = {"temperature": 1.0, "context_level": 500, "guidance_level": 800} | diffusion
    settings = load_settings("tiny", {"backbone": {"window": window}, "diffusion": diffusion})
    common = {"shape": settings.backbone, "latent": LATENT, "actions": ACTIONS}
    if kind == "direct":
        model = DirectDynamics(DirectSpec(**common, unroll=2))
    else:
        spec = DiffusionSpec(**common, variant=kind, diffusion=settings.diffusion)
        model = DiffusionDynamics(spec)
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(std=0.2)  # a new block is the identity, which would hide the cache
    model.calibrate(3 + 2 * torch.randn(50, LATENT), torch.randn(50, LATENT))
    return model


def walk(length):
    return torch.randn(2, length, LATENT), torch.randint(ACTIONS, (2, length - 1))


def uncached_sample(model, latents, actions, draws):
    """Textbook DDIM, reading the whole history in every pass."""
    label = torch.full_like(actions, 500 if model.spec.variant == "df" else 0)
    context, noisy = ALPHA_BAR[label, None].sqrt() * model.standardise(latents), draws

    def estimate(level, asked):
        targets, levels = noisy[:, None].expand_as(context), torch.full_like(actions, level)
        return model.denoise(context, label, actions[:, :-1], targets, levels, asked)[:, -1]

    for level, lower in [(999, 799), (799, 599), (599, 399), (399, 199), (199, None)]:
        clean = estimate(level, actions)
        if model.spec.variant == "vd" and level != 999:
            unguided = estimate(level, torch.full_like(actions, ACTIONS))
            clean = unguided + 5 * (clean - unguided)
        if lower:
            epsilon = (noisy - ALPHA_BAR[level].sqrt() * clean) / (1 - ALPHA_BAR[level]).sqrt()
            noisy = ALPHA_BAR[lower].sqrt() * clean + (1 - ALPHA_BAR[lower]).sqrt() * epsilon
    return model.restore(clean)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("context", "window", "residual", "prediction"),
    [(1, 4, True, "v"), (12, 3, False, "v"), (2, 1, True, "gaussian"), (5, 3, True, "gaussian")],
)
def test_cached_sampling_equals_uncached(variant, context, window, residual, prediction):
    model = build(variant, window, residual=residual, prediction=prediction)
    latents, actions = walk(context + 6)
    latents = latents[:, :context]
    state = model.start(latents, actions[:, : context - 1], seed=1)
    for time in range(context, context + 6):
        draws, _ = noise.draw_normal(state["streams"])
        expected = uncached_sample(model, latents, actions[:, :time], draws)
        state = model.step(state, actions[:, time - 1])
        torch.testing.assert_close(state["latent"], expected, atol=1e-3, rtol=1e-3)
        latents = torch.cat([latents, state["latent"][:, None]], 1)


@pytest.mark.parametrize(("context", "window"), [(1, 4), (12, 3), (2, 1)])
def test_cached_direct_steps_equal_one_pass_over_the_result(context, window):
    model, (latents, actions) = build("direct", window), walk(context + 6)
    state = model.start(latents[:, :context], actions[:, : context - 1], 0)
    future, _ = model.run(state, actions[:, context - 1 :])
    expected, _ = model.follow(torch.cat([latents[:, :context], future], 1), actions)
    torch.testing.assert_close(future, expected[:, context - 1 :], atol=1e-4, rtol=1e-4)


def test_a_target_sees_neither_its_own_context_copy_nor_other_targets():
    model, (context, actions) = build("df"), walk(9)
    context, noisy, levels = context[:, :8], torch.randn(2, 8, LATENT), torch.full((2, 8), 700)

    def moved(new_context, new_noisy):
        before = model.denoise(context, levels, actions[:, :-1], noisy, levels, actions)
        after = model.denoise(new_context, levels, actions[:, :-1], new_noisy, levels, actions)
        return (before != after).any(2).any(0).nonzero().flatten().tolist()

    bump = F.one_hot(torch.tensor(2), 8)[:, None]
    assert moved(context, noisy + bump) == [2]
    # Target 1 is the frame that context 2 holds. Two layers reach back two frames each.
    assert moved(context + bump, noisy) == [2, 3, 4, 5]


def test_without_the_residual_the_network_predicts_v():
    model, (context, actions) = build("df", residual=False, prediction="v"), walk(5)
    model.head.weight.zero_()
    noisy, levels = torch.randn(2, 4, LATENT), torch.randint(1000, (2, 4))
    estimate = model.denoise(context[:, :4], levels, actions[:, :-1], noisy, levels, actions)
    kept = ALPHA_BAR[levels, None]
    expected = kept.sqrt() * noisy - (1 - kept).sqrt() * model.head.bias
    torch.testing.assert_close(estimate, expected, atol=1e-4, rtol=0)


def test_a_gaussian_prediction_is_weighed_against_the_noisy_target_by_their_precisions():
    model, (context, actions) = build("df", residual=False, prediction="gaussian"), walk(5)
    model.head.weight.zero_()
    noisy, levels = torch.randn(2, 4, LATENT), torch.randint(999, (2, 4))
    estimate = model.denoise(context[:, :4], levels, actions[:, :-1], noisy, levels, actions)
    mean, log_spread = model.head.bias.split(LATENT)
    kept = ALPHA_BAR[levels, None]
    own, seen = (-2 * (log_spread + INITIAL_LOG_SPREAD)).exp(), kept / (1 - kept)
    expected = (own * mean + seen * noisy / kept.sqrt()) / (own + seen)
    torch.testing.assert_close(estimate, expected, atol=1e-3, rtol=0)


def test_each_variant_noises_the_context_in_its_own_way():
    torch.manual_seed(0)
    drawn, settings = torch.randint(1, 1000, (200, 10)), load_settings("paper").diffusion
    context, targets = VARIANTS["df"](drawn, settings)
    assert torch.equal(targets, drawn)
    assert context.float().std(1).mean() == pytest.approx(1000 / 12**0.5, rel=0.1)
    skewed = settings.model_copy(update={"context_level": 200, "context_skew": 3})
    context, _ = VARIANTS["df"](drawn, skewed)
    assert context.min() == 200
    assert context.float().median() == pytest.approx(200 + 800 * 0.5**3, rel=0.1)
    context, targets = VARIANTS["sd"](drawn, settings)
    assert torch.equal(targets, drawn)
    assert not context.any()
    context, targets = VARIANTS["vd"](drawn, settings)
    assert (targets == targets[:, :1]).all()
    assert ((context == 0) | (context == targets)).all()
    assert (context.diff() >= 0).all()
    assert set((context == 0).sum(1).tolist()) == set(range(1, 11))


@pytest.mark.parametrize("variant", VARIANTS)
def test_targets_of_pure_noise_leave_their_context_readable(variant, monkeypatch):
    model, seen = build(variant, pure_noise_share=1.0), []
    denoise = model.denoise
    monkeypatch.setattr(model, "denoise", lambda *given: seen.extend(given) or denoise(*given))
    model.loss(*walk(40), torch.ones(2, 40, dtype=torch.bool))
    _, context_levels, _, _, target_levels, _ = seen
    assert (target_levels == 999).all()
    assert (context_levels == 999).float().mean() < 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_padding_does_not_reach_the_loss(kind):
    model, (latents, actions) = build(kind), walk(7)
    valid = (torch.arange(7) < 6).expand(2, -1)

    def loss(changed_frame):
        torch.manual_seed(0)
        bump = F.one_hot(torch.tensor(changed_frame), 8)[:7, None]
        return model.loss(latents + bump, actions, valid).item()

    assert loss(6) == loss(7) != loss(5)
