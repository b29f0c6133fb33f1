"""The schedule and the weights, against values from the formulas of the paper's release."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from worldclone.models import noise

ALPHA_BAR = noise.alpha_bar(1000, 10.0)
SNR = (ALPHA_BAR / (1 - ALPHA_BAR)).float()
LEVEL = st.integers(0, 999)


def test_the_schedule_has_the_published_values():
    expected = [0.998874, 0.994585, 0.981025, 0.912133, 0]
    assert ALPHA_BAR[199::200].tolist() == pytest.approx(expected, abs=1e-6)
    assert noise.ddim_levels(1000, 5) == [999, 799, 599, 399, 199]


def test_the_weights_have_the_published_values():
    snr = SNR[None, [499, 899, 999]]
    weights = noise.fused_min_snr(snr, snr, 20.0, 0.9)
    assert weights[0].tolist() == pytest.approx([0.20291, 0.94804, 0.94260], abs=1e-5)


@given(st.lists(st.tuples(LEVEL, LEVEL), min_size=1, max_size=12))
def test_the_weights_follow_the_recurrence(levels):
    snr, context = SNR[torch.tensor(levels)].T
    expected, mean = [], None
    for own, seen in zip(snr.tolist(), context.tolist(), strict=True):
        q = 1 if mean is None else 1 - 0.9 * mean
        expected.append(
            20 * (1 - q * (1 - min(own, 20) / 20)) / (20 * (1 - q * (1 - own / 20)) + 1)
        )
        mean = min(seen, 20) / 20 if mean is None else 0.9 * mean + 0.1 * min(seen, 20) / 20
    weights = noise.fused_min_snr(snr[None], context[None], 20.0, 0.9)
    assert weights[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_draws_are_normal_and_independent_from_step_to_step():
    first, streams = noise.draw_normal(noise.seed_streams(0, 100, 100))
    second, _ = noise.draw_normal(streams)
    assert stats.kstest(second.flatten(), "norm").pvalue > 0.01
    assert abs(stats.pearsonr(first.flatten(), second.flatten()).statistic) < 0.03
