"""Reading files so that damage gets a message, and writing them so that nothing is half-made."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from worldclone.data.errors import InputError, Unwritable

PathLike = str | os.PathLike[str]

SCRATCH_NAME = re.compile(r"\.\d+\.partial\.(?P<name>.+)")
"""What a kill leaves of a file that `atomic` was writing."""
TRAINING_RECIPE = "training.json"
"""What marks a folder as one that `train` has begun."""
LOCK_NAME = ".worldclone.lock"
SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "desktop.ini", "lost+found", "thumbs.db"}


def user_path(path: PathLike) -> Path:
    """With `~` read as a shell reads it: before a name that is no user's, it stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def visible(folder: Path) -> list[Path]:
    """A folder's entries in natural order (2 before 10), without hidden and system files."""
    paths = (p for p in folder.iterdir() if p.name[0] != "." and p.name.lower() not in SYSTEM_NAMES)
    return sorted(paths, key=lambda path: natural(path.name))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.is_dir()]


def walk(path: Path, depth: int, suffixes: Collection[str]) -> Iterator[Path]:
    """The visible files with these endings, at most `depth` folders down."""
    if path.suffix.lower() in suffixes and path.is_file():
        yield path
    elif depth and path.is_dir():
        for inner in visible(path):
            yield from walk(inner, depth - 1, suffixes)


def natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


@contextmanager
def reading(path: object, kind: str, refusal: type[InputError] = InputError) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # decoders raise dozens of types, and document few
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0] or repr(error)
        missing = isinstance(error, FileNotFoundError)
        fix = "Check the path." if missing else "Save it again, or move it away."
        raise refusal(path, f"it is not a readable {kind} ({reason})", fix) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block succeeds."""
    scratch = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def refuse_existing(path: Path, but: Callable[[str], object] = lambda name: False) -> None:
    """Refuse a path that holds anything `but` certain names, as writing there would destroy it."""
    if path.exists() and not (
        path.is_dir() and all(p.name == LOCK_NAME or but(p.name) for p in path.iterdir())
    ):
        raise InputError(path, "it already exists", "Choose another path, or remove it first.")


def make_folder(path: Path) -> None:
    """Called before long work, so that a bad output path is found at once."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> Unwritable:
    cause = os.strerror(error.errno) if error.errno else error
    return Unwritable(
        path, f"it cannot be written ({cause})", "Check the path, its rights and the free space."
    )
