"""Frame k of each video is a grey of 10 + 2k."""

import struct
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from worldclone.data import writer
from worldclone.data.importers import take
from worldclone.data.importers.video import part_of_video, whole_video


def encode(path, codec, numbers, size=32, **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, options=options)
        stream.codec_context.width = stream.codec_context.height = size
        for k in numbers:
            frame = av.VideoFrame.from_ndarray(np.full((size, size, 3), 10 + 2 * k, np.uint8))
            frame.pts, frame.time_base = k, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def assert_shows(footage, numbers):
    greys = np.concatenate(list(footage.pieces())).mean((1, 2, 3))
    np.testing.assert_allclose(greys, 10 + 2 * np.array(numbers), atol=1.9)


def patch(path, box, offset, data):
    content = bytearray(path.read_bytes())
    at = content.index(box) + 4 + offset
    content[at : at + len(data)] = data
    path.write_bytes(content)


def test_an_edit_list_leaves_the_frames_that_a_player_shows(tmp_path):
    path = encode(tmp_path / "a.mp4", "libx264", range(90), g="10", bf="0", qp="0")
    # One entry: a second of the movie, from frame 33 in the track's ticks of 1/15360 s.
    patch(path, b"elst", 8, struct.pack(">II", 1000, 33 * 512))
    assert_shows(whole_video(path)[0], range(33, 63))


def test_an_avi_may_have_dropped_frames_but_not_be_cut_short(tmp_path):
    numbers = [k for k in range(40) if k % 5 != 2 and not 20 < k < 26]
    path = encode(tmp_path / "a.avi", "ffv1", numbers)
    footage, times = whole_video(path)
    assert_shows(footage, numbers)
    np.testing.assert_allclose(times * 30, numbers)
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"00dc", 0, content.index(b"idx1") - 400)])
    with pytest.raises(ValueError, match="it ends after"):
        whole_video(path)


def test_every_start_in_hevc_with_open_groups_gives_its_own_frame(tmp_path):
    settings = {"x265-params": "keyint=10:min-keyint=10:qp=4:b-adapt=0:log-level=none"}
    path = encode(tmp_path / "a.mp4", "libx265", range(30), 64, **settings)
    for k in range(7, 22):
        assert_shows(part_of_video(path, 2, ((k - 0.5) / 30, (k + 0.5) / 30)), [k, k + 1])
    with pytest.raises(ValueError, match=r"no frame at 0\.250 s"):
        part_of_video(path, 2, (0.249, 0.251))


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda frame: np.rot90(frame, 2)),
        ((0, 1, -1, 0), lambda frame: np.rot90(frame, -1)),  # a phone held upright
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), lambda frame: frame.swapaxes(0, 1)),
    ],
)
def test_the_display_matrix_turns_and_mirrors(tmp_path, film, matrix, shown):
    frames = np.random.default_rng(0).integers(256, size=(2, 6, 10, 3), dtype=np.uint8)
    film(path := tmp_path / "a.mp4", frames)
    a, b, c, d = (value << 16 for value in matrix)
    patch(path, b"tkhd", 40, struct.pack(">5i", a, b, 0, c, d))
    assert_array_equal(next(iter(whole_video(path)[0].pieces())), [shown(f) for f in frames])


def test_a_long_video_is_streamed_and_its_size_is_said_first(source, imported, monkeypatch, capsys):
    encode(source / "a.mp4", "libx264", range(100), 256, preset="ultrafast", qp="0")
    (source / "a.csv").write_text("action\n" + "1\n" * 99)
    whole = imported(source)
    assert "100 frames of 256×256 will take 19.7 MB" in capsys.readouterr().err
    monkeypatch.setattr(writer, "SHARD_BYTES", 1 << 20)
    monkeypatch.setattr(take, "PIECE_VALUES", 1 << 19)
    tracemalloc.start()
    streamed = imported(source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert streamed.lineage(0) == whole.lineage(0)
    assert_array_equal(streamed[0].frames, whole[0].frames)
    assert_array_equal(imported(source, rate=10)[0].frames, whole[0].frames[::3])
