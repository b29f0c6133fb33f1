import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from worldclone.data import frames as module
from worldclone.data.frames import fit_size, resize

SIZES = st.tuples(st.integers(1, 9), st.integers(1, 9))


@given(leading=st.lists(st.integers(0, 3), max_size=2), old=SIZES, new=SIZES)
def test_each_pixel_is_the_mean_of_the_area_that_it_covers(leading, old, new):
    frames = np.random.default_rng(0).integers(256, size=(*leading, *old, 3), dtype=np.uint8)
    # On a grid that both sizes divide, the areas are whole blocks.
    fine = frames.repeat(new[0], -3).repeat(new[1], -2)
    exact = fine.reshape(*leading, new[0], old[0], new[1], old[1], 3).mean((-4, -2))
    found = resize(frames, new)
    assert (found.dtype, found.shape) == (np.uint8, exact.shape)
    assert (abs(found - exact) <= 0.501).all()


def test_chunks_change_nothing(monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(7, 8, 8, 3), dtype=np.uint8)
    whole = resize(frames, (4, 4))
    monkeypatch.setattr(module, "CHUNK_VALUES", 400)
    np.testing.assert_array_equal(resize(frames, (4, 4)), whole)


def test_fitting_keeps_the_aspect():
    assert fit_size((360, 640), 64) == (36, 64)
    assert fit_size((80, 60), 32) == (32, 24)
    assert fit_size((1, 1000), 8) == (1, 8)


def test_a_mean_that_lies_on_a_half_always_rounds_the_same_way():
    frames = np.random.default_rng(0).integers(256, size=(40, 120, 160, 3), dtype=np.uint8)
    sums = frames.repeat(2, 1).reshape(40, 16, 15, 16, 10, 3).sum((2, 4), dtype=np.int64)
    assert np.array_equal(resize(frames, (16, 16)), np.rint(sums / 150))
