import weakref

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from worldclone.training.data.sampler import Clips

CPU = torch.device("cpu")


def numbered(index, frames):
    """Each frame holds its episode and time, and each action the time that it leaves."""
    times = np.arange(frames)
    return np.column_stack([np.full(frames, index), times]), times[:-1]


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(1, 8), st.integers(1, 900))
def test_a_clip_is_one_stretch_of_one_episode(lengths, length, pool_bytes):
    torch.manual_seed(0)
    clips = Clips(lambda index: numbered(index, lengths[index]), lengths, CPU, pool_bytes)
    for _ in range(3):
        for values, actions, valid in zip(*clips.draw(5, length), strict=True):
            index, start = values[0].tolist()
            count = min(length, lengths[index])
            assert valid.tolist() == [True] * count + [False] * (length - count)
            assert values[:count].tolist() == [[index, start + step] for step in range(count)]
            assert actions[: count - 1].tolist() == list(range(start, start + count - 1))


def test_a_small_pool_stays_small_and_still_reaches_every_frame():
    torch.manual_seed(0)
    arrays, seen = [], set()

    def read(index):
        values, actions = numbered(index, 10)
        arrays.append(weakref.ref(values))
        return values, actions

    clips = Clips(read, [10] * 30, CPU, pool_bytes=4 * numbered(0, 10)[0].nbytes)
    for _ in range(300):
        seen |= set(map(tuple, clips.draw(8, 4).values.flatten(0, 1).tolist()))
        assert sum(array() is not None for array in arrays) <= 4
    assert len(seen) == 30 * 10


def test_data_that_fit_are_read_once():
    reads = []
    clips = Clips(lambda index: reads.append(index) or numbered(index, 10), [10] * 5, CPU)
    for _ in range(20):
        clips.draw(8, 4)
    assert sorted(reads) == [0, 1, 2, 3, 4]
