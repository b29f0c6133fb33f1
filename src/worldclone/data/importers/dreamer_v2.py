"""DreamerV2's episodes, which dreamerv3-torch also writes: row t holds the action into frame t."""

from collections.abc import Iterator
from pathlib import Path

from worldclone.data.importers.arrays import first_names, footage
from worldclone.data.importers.take import Options, Take
from worldclone.data.npz import npz_files, open_npz


def recognises(source: Path) -> bool:
    names = first_names(source)
    if not ("action" in names and names & {"is_first", "discount"}) or "stepid" in names:
        return False
    # Others use these names with the opposite alignment. Only Dreamer starts on a row of zeros.
    with open_npz(npz_files(source)[0]) as archive:
        actions = archive.small("action")
        return actions.ndim == 2 and not actions[:1].any()


def takes(source: Path, options: Options) -> Iterator[Take]:
    for path in npz_files(source):
        with open_npz(path) as archive:
            yield Take(path, footage(archive, options.camera), archive.small("action"), "into")
