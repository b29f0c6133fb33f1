from math import degrees, radians

from hypothesis import given
from hypothesis import strategies as st

from worldclone.apps.play.keys import bind
from worldclone.worlds.floor import Pose
from worldclone.worlds.moves import MOVES


def moves_of(info):
    return [binding.move for binding in bind(info)]


def test_keys_follow_what_the_actions_did(survey, diffusion):
    for clone in (survey, diffusion):
        unnamed = clone.info.model_copy(update={"action_names": []})
        assert moves_of(unnamed) == ["right", "forward", "left"]


def test_continuous_actions_get_the_ends_of_their_parts(steered):
    actions = {binding.move: binding.action for binding in bind(steered.info)}
    assert actions == {"left": [-0.5, 0], "noop": [0, 0], "forward": [0, 2], "right": [0.5, 0]}


def test_any_set_of_moves_is_recognised_in_any_order(toy):
    @given(st.lists(st.sampled_from(list(MOVES)), min_size=1, unique=True), st.integers(5, 45))
    def check(names, turn):
        poses = [MOVES[name].apply(Pose(0, 0, 0), 1, radians(turn)) for name in names]
        motions = [{"ahead": x, "left": y, "turn_degrees": degrees(h)} for x, y, h in poses]
        update = {"actions": list(range(len(names))), "notes": {"survey": {"motions": motions}}}
        assert moves_of(toy.clone().info.model_copy(update=update)) == names

    check()


def test_actions_that_resemble_no_move_are_left_for_the_digits(toy):
    effects = {"slide": [0, 0.1, 0], "zoom": [0.3, 0, 0], "change": [9, 30, 0]}
    assert moves_of(toy.clone("vae", action_effects=effects).info) == ["forward", None, "noop"]
