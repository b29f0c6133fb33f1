"""The output folder of `train`: whose it is, what it was started with, and what is left in it."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from worldclone import progress
from worldclone.clone import FILE_NAME, Clone, load
from worldclone.data.errors import InputError, describe_changes
from worldclone.data.files import TRAINING_RECIPE, atomic, reading, refuse_existing
from worldclone.data.locks import exclusive
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.engine.checkpoints import (
    CHECKPOINT_FILES,
    CheckpointManager,
    checkpointing,
)
from worldclone.training.engine.distributed import DistributedContext
from worldclone.training.engine.logs import BOARD, LOG, open_log
from worldclone.training.engine.serialization import as_tensor
from worldclone.training.settings import dotted

CHECKPOINTS = "checkpoints"
RESCUE = "last-good-{}.safetensors"


class RunDir:
    """`recipe` is all that shapes the clone. Every process calls every method."""

    def __init__(
        self, path: Path, recipe: dict[str, Any], dataset: TrainingSet, ranks: DistributedContext
    ) -> None:
        self.path, self._dataset, self._ranks = path, dataset, ranks
        self._recipe = dotted(json.loads(json.dumps(recipe)))

    @contextmanager
    def claim(self) -> Iterator[Clone | None]:
        """Keep other commands out, and refuse other work. Yields the clone if it is finished."""
        for rank, recipe in enumerate(recipes := self._ranks.exchange(self._recipe)):
            if named := describe_changes(recipes[0], recipe):
                raise InputError(
                    f"process {rank}",
                    f"it differs from process 0, where {named}",
                    "Give every host the same data, options and release.",
                )
        with ExitStack() as stack:
            self._ranks.on_main(self._refuse_foreign)
            self._ranks.on_main(lambda: stack.enter_context(exclusive(self.path)))
            marks, finished = self._ranks.on_main(self._take_over)
            self._dataset.marks.update(marks)
            yield self._finished_clone() if finished else None

    @contextmanager
    def checkpoints(self, tensorboard: bool) -> Iterator[CheckpointManager]:
        """Keep the checkpoints and the log of every `fit` in the block."""
        checkpoints = CheckpointManager(
            self._ranks, self.path / CHECKPOINTS, before_saving=self._write_recipe
        )
        with ExitStack() as stack, checkpointing(checkpoints):
            self._write_recipe()
            if self._ranks.is_main:
                checkpoints.log = stack.enter_context(open_log(self.path, tensorboard))
            try:
                yield checkpoints
            except (KeyboardInterrupt, SystemExit):
                progress.say(f"Stopped. Run the same command again to go on in {self.path}.")
                raise

    def finish(self, clone: Clone) -> None:
        self._write_recipe()
        self._ranks.on_main(lambda: clone.save(self.path / FILE_NAME))
        clone.file = self.path / FILE_NAME
        self.clear()

    def rescue(self, save: Callable[[Path], None]) -> Path:
        """Keep what is left of a run that cannot go on, under a name that is free."""

        def keep() -> str:
            paths = (self.path / RESCUE.format(number) for number in count(1))
            save(path := next(path for path in paths if not path.exists()))
            return str(path)

        path = Path(self._ranks.on_main(keep))
        self.clear()
        return path

    def clear(self) -> None:
        """Remove the checkpoints, which frees an unfinished folder for other settings."""
        self._ranks.on_main(self._remove_checkpoints)

    def _refuse_foreign(self) -> None:
        """Without a recipe, files that have the names of ours are someone else's."""
        if not (self.path / TRAINING_RECIPE).exists():
            for name in (FILE_NAME, LOG, BOARD, CHECKPOINTS):
                refuse_existing(self.path / name)

    def _finished_clone(self) -> Clone:
        file = self.path / FILE_NAME
        if self._ranks.size == 1:
            return load(file, self._ranks.device)
        content = self._ranks.on_main(lambda: as_tensor(file.read_bytes()))
        with TemporaryDirectory() as own:  # another host may not see rank 0's folder
            (Path(own) / FILE_NAME).write_bytes(content.numpy().tobytes())
            return load(own, self._ranks.device)

    def _take_over(self) -> tuple[list[tuple[int, str]], bool]:
        """The episodes that earlier runs read, and whether they finished."""
        finished, marks = (self.path / FILE_NAME).exists(), []
        if (self.path / TRAINING_RECIPE).exists():
            with reading(self.path / TRAINING_RECIPE, "record of a training run"):
                earlier = json.loads((self.path / TRAINING_RECIPE).read_bytes())
                recipe = dict(earlier["recipe"])
                marks = [(int(index), mark) for index, mark in earlier["read"].items()]
            if finished or any((self.path / CHECKPOINTS).glob(CHECKPOINT_FILES)):
                self._compare(recipe, marks, finished)
            else:
                marks = []
        for name in (TRAINING_RECIPE, FILE_NAME, RESCUE.format("*")):
            for scratch in self.path.glob(f".*.partial.{name}"):
                scratch.unlink()
        if finished:
            self._remove_checkpoints()
        return marks, finished

    def _compare(self, recipe: dict[str, Any], marks: list[tuple[int, str]], done: bool) -> None:
        named = describe_changes(recipe, self._recipe)
        if not named:
            # An episode that was never read has left no trace, so it is free to differ.
            read = progress.track(marks, "comparing the data")
            changed = (index for index, mark in read if self._dataset.mark(index) != mark)
            named = next((f"episode {index} has changed" for index in changed), "")
        if named:
            kept = self.path / (FILE_NAME if done else CHECKPOINTS)
            raise InputError(
                kept,
                f"it already exists, from other settings or data: {named}",
                "Give the same again, choose another folder, or remove it to start anew.",
            )

    def _write_recipe(self) -> None:
        marks = self._dataset.marks
        for theirs in self._ranks.exchange(list(marks.items())):
            marks.update(theirs)
        if self._ranks.is_main:
            content: dict[str, Any] = {"recipe": self._recipe, "read": dict(sorted(marks.items()))}
            content["folders"] = [str(path.absolute()) for path in self._dataset.folders]
            with atomic(self.path / TRAINING_RECIPE) as scratch:
                scratch.write_text(json.dumps(content, indent=1), "utf-8")

    def _remove_checkpoints(self) -> None:
        folder = self.path / CHECKPOINTS
        for path in [
            *folder.glob(CHECKPOINT_FILES),
            *folder.glob(f".*.partial.{CHECKPOINT_FILES}"),
        ]:
            path.unlink()
        with suppress(OSError):  # it is not there, or someone has put files of their own in it
            folder.rmdir()
