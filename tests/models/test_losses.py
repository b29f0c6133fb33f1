"""Each term against the paper's formula, written as loops."""

import math
from itertools import combinations, pairwise, product
from statistics import mean

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from worldclone.models import losses

POINTS = torch.nn.functional.normalize(
    torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0)), dim=-1
)


@pytest.mark.parametrize("adjacent", [False, True])
def test_slowness_is_the_mean_distance_within_clips(adjacent):
    lengths = torch.tensor([5, 3, 1])
    clips = [clip[:length].tolist() for clip, length in zip(POINTS, lengths, strict=True)]
    pairs = [p for clip in clips for p in (pairwise(clip) if adjacent else combinations(clip, 2))]
    value = losses.slowness(POINTS, torch.arange(5) < lengths[:, None], adjacent)
    assert value.item() == pytest.approx(mean(math.dist(*pair) for pair in pairs), rel=1e-5)


def test_slowness_has_a_gradient_where_the_walker_stands_still():
    points = POINTS[:, :1].repeat(1, 4, 1).requires_grad_()
    losses.slowness(points, torch.ones(3, 4, dtype=torch.bool)).backward()
    assert points.grad.isfinite().all()


def test_uniformity_compares_only_different_clips():
    pairs = [p for a, b in combinations(POINTS.tolist(), 2) for p in product(a, b)]
    expected = math.log(mean(math.exp(-2 * math.dist(*pair) ** 2) for pair in pairs))
    assert losses.uniformity(POINTS).item() == pytest.approx(expected, rel=1e-5)


def test_kl_agrees_with_pytorch():
    centre, log_variance = POINTS[0], POINTS[1]
    expected = kl_divergence(Normal(centre, (log_variance / 2).exp()), Normal(0, 1)).sum(1).mean()
    torch.testing.assert_close(losses.kl(centre, log_variance), expected)


def test_reconstruction_takes_its_norm_frame_by_frame():
    drawn, true = torch.tensor([[1.0, -7.0], [3.0, 3.0]]), torch.zeros(2, 2)
    assert losses.reconstruction(drawn, true, "l1").item() == pytest.approx(3.5)
    assert losses.reconstruction(drawn, true, "l2").item() == pytest.approx((5 + 3) / 2)
