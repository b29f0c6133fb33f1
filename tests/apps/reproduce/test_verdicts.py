import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from worldclone.apps.reproduce.verdicts import (
    CLOSE,
    FAILED,
    HELD,
    NOT_RUN,
    Sample,
    Spread,
    decide,
    overall,
    ratio,
    seed_spread,
)


@pytest.mark.parametrize(
    ("interval", "bounds", "verdict"),
    [
        ((0.5, 0.9), (None, 1), HELD),
        ((0.5, 1.1), (None, 1), CLOSE),
        ((1.1, 1.2), (None, 1), FAILED),
        ((1.1, 1.2), (1, None), HELD),
        ((0.9, 1.2), (0.8, 1.25), HELD),
        ((0.7, 1.3), (0.8, 1.25), CLOSE),
        ((0.6, 0.7), (0.8, 1.25), FAILED),
        ((np.nan, np.nan), (None, 1), CLOSE),
    ],
)
def test_the_whole_interval_decides(interval, bounds, verdict):
    assert decide(*interval, *bounds) == verdict


@pytest.mark.parametrize("figures", [(-0.02, 0.03), (0, 0)])
def test_figures_without_a_ratio_decide_nothing(figures):
    _, low, high = ratio(*(Sample(np.array([[value]])) for value in figures), None)
    assert decide(low, high, None, 1) == CLOSE


def test_a_claim_needs_all_its_cases():
    assert overall([HELD, HELD]) == HELD
    assert overall([HELD, CLOSE]) == CLOSE
    assert overall([HELD, CLOSE, NOT_RUN]) == NOT_RUN
    assert overall([HELD, NOT_RUN, FAILED]) == FAILED


def test_the_seeds_part_is_the_two_sample_t_interval():
    a, b = np.array([0.05, 0.06, 0.045]), np.array([0.1, 0.13, 0.11])
    value, low, high = ratio(Sample(a[:, None]), Sample(b[:, None]), seed_spread([a, b]))
    expected = stats.ttest_ind(np.log(a), np.log(b)).confidence_interval()
    assert value == pytest.approx(a.mean() / b.mean())
    assert np.log(high / low) == pytest.approx(expected.high - expected.low)


@pytest.mark.parametrize("top_episodes", [40, 20])
def test_the_interval_covers_the_true_ratio_when_windows_share_episodes(top_episodes):
    rng, episodes, hits = np.random.default_rng(0), np.repeat(np.arange(40), 5), []
    for _ in range(400):
        hardness, first, second = rng.lognormal(0, 0.4, (3, 1, 40))[..., episodes]
        kept = episodes < top_episodes
        top = Sample((0.7 * first * hardness)[:, kept], episodes[kept].tolist())
        _, low, high = ratio(top, Sample(second * hardness, episodes.tolist()), Spread(0, 4))
        hits.append(low < 0.7 < high)
    # Sides of other windows are not paired, which errs on the wide side.
    assert 0.91 < np.mean(hits) < (0.98 if top_episodes == 40 else 1)


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_swapping_the_sides_inverts_the_interval_and_units_do_not_matter(seed, unit):
    a, b = np.random.default_rng(seed).lognormal(size=(2, 2, 12))
    forward = ratio(Sample(a), Sample(b), None)
    value, low, high = ratio(Sample(unit * b), Sample(unit * a), None)
    assert forward == pytest.approx((1 / value, 1 / high, 1 / low))
