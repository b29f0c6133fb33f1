import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from worldclone import InputError
from worldclone.apps.envs.geodesics import Geodesics

NAME = "worldclone:PointNav-v0"
RIGHT, FORWARD, LEFT = range(3)


def towards(goals):
    return np.where(abs(goals[..., 1]) < 0.2, FORWARD, np.where(goals[..., 1] > 0, LEFT, RIGHT))


def test_a_geodesic_goes_round_a_wall_and_skips_an_island():
    def is_free(z):
        return ~((abs(z.real - 10) < 0.5) & (z.imag < 15)) & (abs(z.real - 21) > 1)

    geodesics = Geodesics(is_free, 0, 24 + 20j)
    assert geodesics.points.real.max() < 21
    field = geodesics.field(abs(geodesics.points - (2 + 3j)).argmin())
    found = geodesics.distances(np.tile(field, (2, 1)), np.array([7.1 + 11.2j, 18 + 3j]))
    np.testing.assert_allclose(found, [abs(5.1 + 8.2j), 2 * abs(7.5 + 12j) + 1], rtol=0.035)


@pytest.mark.parametrize("options", [{"depth": True, "size": 8}, {"simulator": "source"}])
def test_gymnasium_accepts_it(survey, options):
    check_env(gymnasium.make(NAME, path=survey, **options).unwrapped)


@pytest.mark.parametrize("simulator", ["clone", "source"])
def test_rewards_success_and_spl_follow_their_definitions(survey, simulator):
    options = {"path": survey, "simulator": simulator, "max_distance": 7, "size": 8}
    envs = gymnasium.make_vec(NAME, 12, max_episode_steps=40, **options)
    seen, info = envs.reset(seed=0)
    shortest = info["distance_to_goal"]
    assert ((shortest > 3.9) & (shortest < 7.1) & (seen["goal"][:, 0] <= shortest + 1e-4)).all()
    returns, walked, going, wins = np.zeros(12), np.zeros(12), np.ones(12, bool), 0
    for steps in range(1, 41):
        actions, before = towards(seen["goal"]), seen["goal"]
        seen, rewards, terminated, truncated, info = envs.step(actions)
        returns += rewards * going
        walked += (actions == FORWARD) & (seen["goal"] != before).any(1)
        for row in np.flatnonzero(going & terminated):
            assert seen["goal"][row, 0] <= 1
            progress = shortest[row] - info["distance_to_goal"][row]
            assert returns[row] == pytest.approx(10 + progress - 0.04 * steps)
            best = shortest[row] / max(shortest[row], walked[row])
            assert info["spl"][row] == pytest.approx(best, abs=0.01)
            wins += 1
        going &= ~terminated
    assert 4 <= wins < 12
    assert truncated[going].all()
    assert not info["spl"][going].any()
    _, rewards, terminated, truncated, info = envs.step(actions)
    assert not np.any([rewards[going], terminated[going], truncated[going]])
    assert (info["distance_to_goal"][going] > 3.9).all()


def test_what_cannot_be_navigated_is_refused(survey, diffusion):
    for options, words in (
        ({"path": diffusion}, "needs a state that is a pose"),
        ({"path": survey, "simulator": "source", "depth": True}, "its source has no depth"),
        ({"path": survey, "min_distance": 500}, "no two places"),
        ({"path": survey, "max_distance": 1}, "too short"),
    ):
        with pytest.raises(InputError, match=words):
            gymnasium.make(NAME, **options).reset()
