import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from worldclone.data.protocol import frame_errors
from worldclone.evaluation.examples import choose
from worldclone.evaluation.probe import Sample, probe_mse
from worldclone.scoring.metrics import (
    clustered_interval,
    faithful_horizon,
    faithful_steps,
)
from worldclone.simulation.alignment import align, step_length


def test_black_against_white_is_an_error_of_four():
    black = np.zeros((2, 3, 3, 3), np.uint8)
    assert frame_errors(black, black + 255).tolist() == [4, 4]


@pytest.mark.parametrize("copies", [1, 30])
def test_the_interval_is_students_over_episodes_however_many_windows_repeat_them(copies):
    values = np.array([0.31, 0.42, 0.28, 0.5, 0.39])
    found = clustered_interval(values.repeat(copies), np.arange(5).repeat(copies))
    assert found == pytest.approx(list(stats.ttest_1samp(values, 0).confidence_interval()))


def test_one_bad_frame_is_forgiven_and_a_run_is_not():
    errors = np.zeros(60)
    errors[20] = 1
    assert faithful_steps(errors, 0.25) == 60
    errors[40:] = 1
    assert faithful_steps(errors, 0.25) == 42
    assert faithful_steps(errors[40:], 0.25) == 0


@pytest.mark.parametrize(
    ("steps", "median", "censored"),
    [([5, 30, 99], 30, False), ([5, 99, 99], 99, True), ([5, 99], 52, True)],
)
def test_the_horizon_is_censored_where_longer_episodes_could_raise_it(steps, median, censored):
    found = faithful_horizon(steps, [99] * len(steps))
    assert (found["median"], found["censored"]) == (median, censored)


@given(
    factor=st.complex_numbers(min_magnitude=0.01, max_magnitude=100),
    shift=st.complex_numbers(max_magnitude=1000),
    mirrored=st.booleans(),
    outliers=st.integers(0, 80),
)
def test_alignment_undoes_any_similarity_despite_outliers(factor, shift, mirrored, outliers):
    true = np.random.default_rng(0).normal(size=(200, 2)) @ [1, 1j]
    found = factor * (true.conj() if mirrored else true) + shift
    found[:outliers] = found[:outliers][::-1] + 3 * factor
    assert abs(align(found, true, seed=0)(found) - true)[outliers:].max() < 1e-6


def test_alignment_does_not_flatter_a_collapsed_map():
    true = np.exp(1j * np.linspace(0, 2 * np.pi, 100))
    found = np.zeros(100, complex)
    assert np.median(abs(align(found, true, seed=0)(found) - true)) > 0.5


def test_the_step_of_a_walker_with_momentum_is_its_step_at_full_speed():
    moves = np.tile([0.1, 0.2, 0.3, 0.3, 0.4, 0.8, 1, 1], 10)
    poses = np.append(0, moves.cumsum())[:, None] * (1, 0, 0)
    assert step_length([poses], [np.zeros(len(moves), int)]) == pytest.approx(1)


def test_the_step_is_the_longest_actions_even_if_it_is_mostly_blocked():
    moves = np.array([0.5, 0, 0, 0, 0.2, 0.2, 0.2, 0])
    poses = np.outer(np.cumsum([0, *moves]), [0.6, 0.8, 0])
    assert step_length([poses], [np.array([1, 1, 1, 1, 0, 0, 0, 2])]) == pytest.approx(0.5)
    assert step_length([np.ones((3, 3))], [np.array([0, 1])]) is None


def test_the_probe_rewards_the_pose_and_not_the_memory_of_episodes():
    rng = np.random.default_rng(0)
    episodes = np.arange(40).repeat(50)
    poses = rng.uniform(-np.pi, np.pi, (40, 3))[episodes]
    # A code for each episode tells its pose perfectly, but only to a probe that has seen it.
    assert probe_mse(rng.normal(size=(40, 16))[episodes], Sample([], episodes, poses), 0) > 0.2
    poses = rng.uniform(-np.pi, np.pi, (len(episodes), 3))
    score = probe_mse(1000 * poses[:, ::-1] + 5, Sample([], episodes, poses), 0)
    assert score < 0.01
    assert score == probe_mse(1000 * poses[:, ::-1] + 5, Sample([], episodes, poses), 0)


def test_the_report_shows_the_middle_window_and_each_clones_worst():
    errors = np.array([[5, 1, 3, 2, 4], [0.4, 0.2, 0.3, 0.1, 9], [5, 1, 3, 2, 4]])
    expected = {2: ["typical"], 0: ["worst for a", "worst for c"], 4: ["worst for b"]}
    assert choose(["a", "b", "c"], errors) == expected
