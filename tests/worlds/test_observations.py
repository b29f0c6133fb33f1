import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from worldclone.data.errors import InputError
from worldclone.worlds.observations import find_picture

RGB, GREY = Box(0, 255, (8, 9, 3), np.uint8), Box(0, 255, (8, 9), np.uint8)


@given(
    size=st.tuples(st.integers(8, 20), st.integers(8, 20)),
    layout=st.sampled_from(["HW", "HW1", "HW3", "HW4", "1HW", "3HW"]),
    form=st.sampled_from([(255, np.uint8), (255, np.int64), (255, np.float32), (1, np.float32)]),
    nested=st.booleans(),
)
def test_every_form_of_a_picture_gives_the_same_frame(size, layout, form, nested):
    channels, (white, dtype) = int(layout.strip("HW") or 1), form
    stored = np.random.default_rng(0).integers(0, 256, (*size, channels))
    expected = stored[..., [0, 0, 0] if channels == 1 else [0, 1, 2]]
    stored = stored[..., 0] if layout == "HW" else stored
    stored = stored.transpose(2, 0, 1) if layout[0].isdigit() else stored
    observation = picture = (stored * (white / 255)).astype(dtype)
    space = Box(0, white, picture.shape, dtype)
    if nested:
        space = Dict(speed=Box(0, 1, (3,)), eyes=Tuple([Discrete(2), space]))
        observation = {"speed": np.zeros(3), "eyes": (1, picture)}
    frame = find_picture("env", space, None).frame(observation)
    assert frame.dtype == np.uint8
    assert np.array_equal(frame, expected)
    assert not np.shares_memory(frame, picture)


def test_among_several_pictures_a_usual_name_or_the_key_decides():
    assert find_picture("env", Dict(depth=GREY, screen=RGB), None).keys == ("screen",)
    cameras = Dict(cameras=Dict(left=RGB, right=RGB))
    assert find_picture("env", cameras, "cameras/right").keys == ("cameras", "right")
    with pytest.raises(InputError, match=r"cameras/left, cameras/right.*image_key"):
        find_picture("env", cameras, None)
    with pytest.raises(InputError, match="Did you mean cameras/left"):
        find_picture("env", cameras, "camera/left")


@pytest.mark.parametrize(
    "space",
    [
        Discrete(4),
        Box(0, 1, (9,)),
        Box(0, 255, (7, 7, 3)),
        Box(0, 1, (4, 9, 9)),
        Box(0, 10, (9, 9)),
    ],
)
def test_what_is_no_picture_is_refused(space):
    with pytest.raises(InputError, match="no picture"):
        find_picture("env", space, None)


def test_a_picture_that_is_not_finite_is_refused():
    with pytest.raises(InputError, match="not finite"):
        find_picture("env", Box(0, 1, (8, 8)), None).frame(np.full((8, 8), np.nan))
