import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import worldclone
from worldclone import InputError, Planner
from worldclone.apps.planning.search import Place, map_search
from worldclone.cli import main

MANUAL = Path(__file__).parents[3] / "docs/planning.md"
PLACES = st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(0, 3))


def frame_at(place):
    return np.full((4, 4, 3), np.multiply(place, (32, 32, 64)), np.uint8)


class Walker:
    """The toy world by hand. It ignores the actions whose turn is in `slips`."""

    def __init__(self, place, slips=()):
        self.place, self.slips, self.count = place, slips, 0

    def __call__(self, action):
        x, y, turns = self.place
        self.count += 1
        if self.count not in self.slips:
            way = (action == 3) * 1j**turns
            x, y = np.clip([x + round(way.real), y + round(way.imag)], 0, 7)
            self.place = x, y, (turns + (action == 5) - (action == 8)) % 4
        return frame_at(self.place)


@pytest.mark.parametrize("mapped", [True, False])
def test_plans_reach_any_goal_of_a_perfect_clone_directly(mapped, toy, room):
    clone = toy.clone() if mapped else room

    @settings(max_examples=12)
    @given(PLACES, PLACES)
    def check(start, goal):
        walker = Walker(start)
        walked = Planner(clone, frame_at(goal)).walk(walker, frame_at(start))
        assert walker.place == goal
        assert len(walked) <= abs(start[0] - goal[0]) + abs(start[1] - goal[1]) + 4

    check()


def test_replanning_mends_a_slip_that_one_plan_cannot(toy):
    planner, ends = Planner(toy.clone(), frame_at((6, 1, 0))), []
    for replan in (0, 3):
        walker = Walker((1, 1, 0), slips=[2])
        planner.walk(walker, frame_at(walker.place), replan)
        ends.append(walker.place)
    assert ends == [(5, 1, 0), (6, 1, 0)]


@pytest.mark.parametrize(
    ("places", "end"),
    [
        ([(1, 6, 0), (6, 1, 0), (7, 7, 0)], (6, 1, 0)),
        ([(1, 6, 0), (6, 3, 0), (0, 7, 0)], (6, 3, 0)),
    ],
)
def test_replanning_leaves_a_place_that_only_the_clone_takes_for_the_goal(toy, places, end):
    """In the second case no place matches, and the walk returns to the one most like the goal."""
    clone, goal = toy.clone(), frame_at((6, 1, 0))
    latents = torch.tensor([[[x, y, 1.0, 0.0]] for x, y, _ in places])
    clone.codec.candidates = lambda frames, actions: (latents, torch.tensor([0.5, 0.3, 0.2]))
    clone.codec.decode = lambda latents: torch.from_numpy(np.stack([goal + 16] * len(latents)))
    for replan, expected in ((0, places[0]), (4, end)):
        walker = Walker((1, 1, 0))
        Planner(clone, goal).walk(walker, frame_at(walker.place), replan)
        assert walker.place == expected


def test_a_goal_beyond_reach_gets_the_nearest_end_and_a_high_error(toy):
    found = worldclone.plan(
        toy.clone(sure=0.25), frame_at((0, 0, 0)), frame_at((7, 0, 0)), max_steps=3
    )
    assert found["confidence"] == {"start": 0.25, "goal": 0.25}
    assert found["actions"] == [3, 3, 3]
    assert found["goal_mse"] == pytest.approx((4 * 32 / 127.5) ** 2 / 3)


def test_plans_hold_in_the_real_maze(survey):
    assert worldclone.navigate(survey, trials=3, goal_frames=8)["reached"] == 1
    assert worldclone.navigate(survey, trials=2, max_steps=1)["reached"] < 1


def test_a_route_to_a_point_off_the_map_stays_on_it(survey):
    search, start = map_search(survey), survey.spawn()
    latents, _ = survey.run(start, search(start, Place(np.array([500, 0])), 200)[None])
    assert latents[0, -1, 0] > np.nanmax(search.chart.paths[:, 0]) - 1


def test_continuous_actions_are_planned_within_their_bounds(steered):
    start, goal = steered.decode(steered.spawn(2))
    vectors = np.reshape(worldclone.plan(steered, start, goal, max_steps=3)["actions"], (-1, 2))
    assert {*map(tuple, vectors)} <= {(0.5, 0), (0, 2), (-0.5, 0)}


def test_the_manuals_example_runs(survey_path):
    [code] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    exec(code.replace('"runs/maze"', repr(str(survey_path))), {})


def test_the_command_reads_files_and_films_the_plan(survey_path, maze_data, tmp_path, capsys):
    episode = maze_data[0]
    start, goal, film = (tmp_path / name for name in ("start.npz", "goal.png", "plan.gif"))
    np.savez(start, frames=episode.frames[:15], actions=episode.actions[:14])
    Image.fromarray(episode.frames[40]).resize((96, 96)).convert("RGBA").save(goal)
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                *map(str, ["plan", survey_path, "--start", start, "--goal", goal, "--out", film]),
                "--json",
            ]
        )
    found = json.loads(capsys.readouterr().out)
    assert found["names"] == [["right", "forward", "left"][action] for action in found["actions"]]
    assert Image.open(film).n_frames == len(found["actions"]) + 1

    Image.new("RGB", (64, 32)).save(wide := tmp_path / "wide.png")
    for arguments, words in (
        ({"goal": goal, "out": film}, "already exists"),
        ({"goal": wide}, "wide.png: its frames are 32×64"),
        ({"goal": tmp_path / "missing.png"}, "missing.png: it is not a readable picture"),
    ):
        with pytest.raises(InputError, match=words):
            worldclone.plan(survey_path, start, **arguments)
