"""Writing a Recording from a stream of episodes."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from worldclone.data.episode import Episode
from worldclone.data.errors import InputError
from worldclone.data.files import PathLike, make_folder, refuse_existing
from worldclone.data.recording import Recording
from worldclone.data.shards import shard_path, write_manifest, write_shard

SHARD_BYTES = 64 << 20


def write_recording(
    out: PathLike, episodes: Iterable[Episode], source: dict[str, Any] | None = None
) -> Recording:
    """Write into a new or empty folder, in constant memory. A failure leaves it empty."""
    folder = Path(out).expanduser()
    refuse_existing(folder)
    make_folder(folder)
    counts: list[int] = []
    try:
        # One shard goes to disk while the next is being made.
        with ThreadPoolExecutor(1) as disk:
            writing: Future[None] = disk.submit(lambda: None)
            for batch in _batches(folder, episodes):
                writing.result()
                counts.append(len(batch))
                writing = disk.submit(write_shard, shard_path(folder, len(counts) - 1), batch)
            writing.result()
        if not counts:
            raise InputError(folder, "there are no episodes to write", "Give at least one.")
        write_manifest(folder, counts, source or {})
    except BaseException:
        for index in range(len(counts)):
            shard_path(folder, index).unlink(missing_ok=True)
        raise
    return Recording(folder)


def _batches(folder: Path, episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
    batch: list[Episode] = []
    filled, shape = 0, None
    for index, episode in enumerate(episodes):
        name = f"{folder}, episode {index}"
        episode.check(name)
        shape = shape or (episode.frames.shape[1:], episode.actions.shape[1:])
        if episode.frames.shape[1:] != shape[0]:
            raise InputError(
                name, "its frame size differs from earlier ones", "Resize all episodes to one size."
            )
        if episode.actions.shape[1:] != shape[1]:
            raise InputError(
                name, "its kind of action differs from earlier ones", "Give one kind in all."
            )
        batch.append(episode)
        filled += episode.frames.nbytes
        if filled >= SHARD_BYTES:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch
