"""The vector type and the loops' helpers, against NumPy and PyTorch."""

import numba
import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from worldclone.models.scene.compiled import cell, exp, look_up, network
from worldclone.models.scene.lanes import WIDTH, load, store
from worldclone.models.scene.lookup import sample

SEEDS = st.integers(0, 2**32 - 1)


@numba.njit
def look(grid, places):
    x, y = load(places, (0, 0)), load(places, (1, 0))
    out = np.empty((2, WIDTH), np.float32)
    store(out, (0, 0), look_up(grid, 1, cell(y, grid.shape[1]), cell(x, grid.shape[2])))
    store(out, (1, 0), exp(3 * x - y / 2))
    return out


@given(SEEDS, st.integers(2, 9), st.integers(2, 3000))
def test_lookups_and_exponentials_are_those_of_the_libraries(seed, height, width):
    rng = np.random.default_rng(seed)
    grid = rng.random((2, height, width), np.float32)
    places = rng.uniform(-1.3, 1.3, (2, WIDTH)).astype(np.float32)
    values, powers = look(grid, places)
    assert np.allclose(values, sample(torch.tensor(grid), torch.tensor(places.T))[1], atol=2e-3)
    assert np.allclose(powers, np.exp(3 * places[0] - places[1] / 2), rtol=1e-3)


def test_no_place_leads_outside_a_grid():
    padded = np.full(2 * 3 * 5 + 20, np.nan, np.float32)
    grid = padded[10:-10].reshape(2, 3, 5)
    grid[:] = 1
    odd = np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30, 1, -1, np.nextafter(1, 0)])
    assert (look(grid, np.stack([odd, odd]))[0] == 1).all()


@given(SEEDS, st.integers(1, 20), st.integers(1, 14), st.integers(1, 14))
def test_a_network_is_a_product_of_matrices(seed, inputs, hidden, outputs):
    rng = np.random.default_rng(seed)
    shapes = (inputs, hidden * WIDTH), (hidden * WIDTH, outputs * WIDTH)
    layers = [[rng.standard_normal(s, np.float32) for s in ((i, o), (1, o))] for i, o in shapes]
    (first, bias), (second, last) = layers
    x = rng.standard_normal((5, inputs), np.float32)
    assert np.allclose(network(x, layers), (x @ first + bias).clip(0) @ second + last, atol=1e-3)
