"""Running a stage of the survey once, however often its run is continued."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import ArpackError

from worldclone.survey.config import SurveyConfig
from worldclone.survey.errors import NoSurvey
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.engine.checkpoints import current_checkpoints

UNSOLVABLE = np.linalg.LinAlgError, ArpackError, torch.linalg.LinAlgError  # type: ignore[attr-defined]


@contextmanager
def solvable() -> Iterator[None]:
    """An equation without a solution means that the data does not fit the premise."""
    try:
        yield
    except UNSOLVABLE as error:
        raise NoSurvey("the equations for the poses have no solution") from error


def run_stage(
    name: str,
    stage: Callable[[], Reconstruction],
    cache: FrameCache,
    config: SurveyConfig,
    alone: bool = False,
) -> Reconstruction:
    """The stage's result, or the one that an earlier run saved. A `NoSurvey` is saved too.

    The result is always rebuilt from what is saved, so a continued run cannot differ. A stage that
    does not call `fit` may be left to the first process `alone`.
    """

    def work() -> dict[str, Any]:
        try:
            with solvable():
                return stage().state_dict()
        except NoSurvey as failure:
            return {"failure": str(failure)}

    checkpoints = current_checkpoints()
    state = checkpoints.once(name, partial(checkpoints.ranks.on_main, work) if alone else work)
    if "failure" in state:
        raise NoSurvey(state["failure"])
    return Reconstruction.from_state(state, cache, config)
