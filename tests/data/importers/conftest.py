from itertools import count

import av
import numpy as np
import pytest

import worldclone


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def imported(tmp_path):
    """Imports into a new folder each time."""
    numbers = count()
    return lambda path, **options: worldclone.import_data(
        path, tmp_path / f"out-{next(numbers)}", **options
    )


@pytest.fixture
def refused(tmp_path):
    """Asserts the message, that no output remains, and that the source is as it was."""

    def refused(path, words, **options):
        def contents():
            return {p: p.is_file() and p.read_bytes() for p in tmp_path.rglob("*")}

        before = contents()
        with pytest.raises(worldclone.InputError, match=words):
            worldclone.import_data(path, tmp_path / "out", **options)
        assert contents() == before

    return refused


@pytest.fixture
def film():
    def film(path, frames, **options):
        with av.open(path, "w", options=options) as container:
            stream = container.add_stream("libx264rgb", 10, options={"crf": "0"})
            stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
            stream.codec_context.pix_fmt = "rgb24"
            for frame in np.ascontiguousarray(frames):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())

    return film
