import av
import numpy as np
import pytest
from PIL import Image

from worldclone import InputError, rollout
from worldclone.apps.video import LINE_PIXELS


def colours(picture, count):
    """The colour in the middle of each of `count` panels that stand side by side."""
    array = np.array(picture.convert("RGB"), int)
    return array[len(array) // 2, ((np.arange(count) + 0.5) * array.shape[1] / count).astype(int)]


@pytest.mark.parametrize(("suffix", "tolerance"), [(".gif", 0), (".MP4", 12)])
def test_a_film_shows_the_truth_and_each_clone_in_step(toy, tmp_path, suffix, tolerance):
    data = toy.recording([5, 14], size=(3, 5))
    clones = [toy.clone(size=(3, 5)), toy.clone("vae", good_steps=0, size=(3, 5))]
    path = rollout(clones, data, tmp_path / f"film{suffix}", episode=1, start=2, context=3)
    with av.open(path) as film:
        found = np.array([colours(frame.to_image(), 3) for frame in film.decode(video=0)])
    true = data[1].frames[4:, 0, 0]
    expected = np.stack([true, true, np.broadcast_to(true[0], true.shape)], 1)
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_a_strip_ends_at_the_last_step(toy, tmp_path):
    data = toy.recording([300])
    strip = np.array(Image.open(rollout(toy.clone(), data, tmp_path / "strip.png", steps=250)))
    for row in (LINE_PIXELS + 20, -20):
        np.testing.assert_array_equal(strip[row, -20], data[0].frames[14 + 250, 0, 0])


def test_a_training_episode_is_pointed_out(toy, tmp_path, capsys):
    data = toy.recording([16])
    rollout(toy.clone(episodes=[data[0].fingerprint()]), data, tmp_path / "film.gif")
    assert "survey was trained on this episode" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("mine.gif", {}, "already exists"),
        ("film.avi", {}, "Use .gif, .mp4 or .png"),
        ("film.gif", {"episode": 2}, "from 0 to 1"),
        ("film.gif", {"episode": 1}, "episode 1 has 6 frames"),
        ("film.gif", {"steps": 1001}, "Write an .mp4"),
        ("film.mp4", {"steps": 2000}, "too few for 0 . 15 . 2000"),
    ],
)
def test_bad_requests_write_nothing(toy, tmp_path, name, options, words):
    data = toy.recording([1020, 5])
    (tmp_path / "mine.gif").write_text("mine")
    with pytest.raises(InputError, match=words):
        rollout(toy.clone(), data, tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir() if path.is_file()] == ["mine"]
