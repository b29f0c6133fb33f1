import numpy as np
import pytest

from worldclone import Episode, InputError
from worldclone.data.gathering import gather
from worldclone.data.writer import write_recording

WORLD = {"name": "maze9", "map_seed": 0, "moves": ["forward", "left"]}


def test_recordings_are_joined_without_the_walks_that_they_share(toy, tmp_path):
    walks = list(toy.episodes([30] * 4))
    beginning = Episode(walks[1].frames[:11], walks[1].actions[:10])
    first = write_recording(tmp_path / "a", [walks[0], beginning, walks[2]])
    second = write_recording(tmp_path / "b", [walks[0], walks[1], walks[3]], WORLD)
    joined = gather([first, str(second.path)])
    assert [e.fingerprint() for e in joined] == [walks[i].fingerprint() for i in (0, 2, 1, 3)]
    assert (joined.source["name"], joined.action_names) == ("maze9", ["forward", "left"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"source": WORLD | {"map_seed": 1}},
            "another world than .*a: map_seed was 0 and is now 1",
        ),
        ({"source": {"action_names": ["left", "forward"]}}, "as 'forward,left'"),
        ({"size": (4, 8)}, "its frames are 4×8"),
    ],
)
def test_recordings_that_do_not_belong_together_are_refused(toy, options, words):
    with pytest.raises(InputError, match=words):
        gather([toy.recording([9], "a", WORLD), toy.recording([9], "b", seed=1, **options)])


FRAMES = np.zeros((3, 4, 4, 3), np.uint8)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], "holds no episodes"),
        (None, "holds NoneType"),
        ([{"frames": FRAMES}], "holds dict"),
        ([Episode(FRAMES, [0, 1]), Episode(FRAMES, [0])], r"episodes\[1\]: there are 3 frames"),
        ([Episode(FRAMES / 255, [0, 1])], "the frames are float64"),
    ],
)
def test_what_is_no_data_is_refused(data, words):
    with pytest.raises(InputError, match=words):
        gather(data)
