"""Finding a walker with momentum: each frame gets a pose of its own, tied by the inertia."""

import numpy as np
import torch
from torch import Tensor

from worldclone.data.episode import Floats
from worldclone.models.momentum import HISTORY
from worldclone.survey.geometry.odometry import Indices, Poses
from worldclone.survey.localization.hypotheses import GLANCE
from worldclone.survey.localization.local_search import Mender
from worldclone.survey.localization.relocalizer import FITTING, SURE, Locator, confidence
from worldclone.survey.localization.sequence_match import find_trails
from worldclone.survey.localization.smoother import Clip, Paths, Refiner, holding
from worldclone.survey.motion.contact_step import Physics
from worldclone.survey.photometric.wall_factors import view_depths

TRAILS, SEEDS, MENDED = 4, 2, 5
"""The most paths: through the stored views, from one frame that is searched for, and mended."""
# The spreads of the refiner's rounds.
BY_VIEWS = (0.5, 0.3, 0.15, 0.1)
SORTING = (0.1, 0.07, 0.05)
MENDING = (0.05, 0.04)
FINISHING = (0.04, 0.03, 0.02, 0.02)
EXTENDING = (0.07, 0.03)
VIEW_RADIANS = 0.08
"""The usual error of a view that looks alike."""
HOPEFUL, RIVAL = 4.0, 1.5
"""A path with more than this many times the best one's error is not mended, or not finished."""
TELLING_DEPTHS = (0.5, 3.0)
"""In steps. Between these, a frame counts by how far it sees."""
LONGEST_SEEDED = 32
"""In frames. A longer clip has enough stored views that are right."""


class Follower:
    def __init__(self, locator: Locator, physics: Physics) -> None:
        self.locator, self.bank = locator, locator.bank
        self.refiner = Refiner(locator.scene, physics)
        self.mender = Mender(locator.sketches[GLANCE.pixels], physics)

    def locate(self, frames: Tensor, features: Tensor, actions: Indices) -> tuple[Poses, Floats]:
        """Frames (C, H, W, 3), actions (C-1,) → the paths (K, C) that they fit, best first, and the
        confidence in each."""
        clip = Clip(actions, frames, self.locator.usual.errors(frames), self._weights(features))
        found = self._with_twins(self._trails(clip, features), clip)
        if found.misfit(clip) > SURE and len(frames) <= LONGEST_SEEDED:
            seeded = self._seeds(clip, features)
            if seeded.errors[0] < RIVAL * found.errors[0]:
                found = found.beside(self._with_twins(seeded, clip))
        rivals = Poses.of(found.best(RIVAL).table)
        found = self.refiner.refine(rivals, clip, FINISHING).best(np.inf)
        return Poses.of(found.table), confidence(found.errors, found.misfit(clip))

    def extend(self, path: Poses, actions: Indices, frame: Tensor) -> tuple[Floats, bool]:
        """After the poses (t,) and their actions (t,), the pose (3,) of the next frame (H, W, 3),
        and whether it fits."""
        known = path.at(slice(-HISTORY, None)).table()
        usual = self.locator.usual.errors(frame[None])
        clip = Clip(actions[-HISTORY:], frame[None], usual, np.ones(1))
        table = np.vstack([known, self.mender.ahead(known, self.refiner.walks(clip.actions))])
        found = self.refiner.refine(Poses.of(table[None]), clip, EXTENDING)
        return found.table[0, -1], found.misfit(clip) < FITTING

    def _weights(self, features: Tensor) -> Floats:
        """A near wall tells little: it has twins, and the one that is drawn best would win."""
        alike = self.bank.poses[torch.cdist(features, self.bank.features).argmin(1).cpu().numpy()]
        depths = view_depths(self.locator.scene, self.mender.sketch.view, alike)
        weights = depths.clip(*TELLING_DEPTHS)
        return weights / weights.sum()

    def _trails(self, clip: Clip, features: Tensor) -> Paths:
        free = self.refiner.inertia.coast(self.refiner.walks(clip.actions))
        trails, anchors = find_trails(features, self.bank, free, TRAILS)
        views, spreads = trails, np.array([self.bank.noise, self.bank.noise, VIEW_RADIANS])
        for spread in BY_VIEWS:
            gaps = trails.gap_to(views)
            weights = (anchors + 0.002)[..., None] / (spreads**2 + gaps**2 / 3)
            trails, _ = self.refiner.solve(trails, clip.actions, holding(gaps, weights), spread)
        return self.refiner.refine(trails, clip, SORTING).best(HOPEFUL)

    def _seeds(self, clip: Clip, features: Tensor) -> Paths:
        """Paths that grow from the most telling frame, which the locator searches for by itself."""
        times = np.arange(len(features))
        walks, rest = self.refiner.walks(clip.actions), Poses(np.zeros(1, complex), np.zeros(1))
        t = (clip.weights * clip.usual).argmax()
        places, _ = self.locator.locate(clip.frames[t, None], features[t, None], rest, rounds=0)
        tables = [
            self.mender.mend(np.tile(place, (len(times), 1)), times == t, walks, clip)
            for place in places.table()[:SEEDS]
        ]
        return self.refiner.refine(Poses.of(np.stack(tables)), clip, MENDING).best(HOPEFUL)

    def _with_twins(self, paths: Paths, clip: Clip) -> Paths:
        """Add the best path's twins, and place anew the frames that a path does not fit. Those are
        often the only ones that tell the twins apart."""
        best, fitting = Poses.of(paths.table[0]), paths.fitting()[0]
        moves = self.locator.look_alikes(clip.frames[fitting], best.at(fitting))
        if len(moves.heading):
            twins = self.refiner.refine(moves.at(np.s_[:, None]).then(best), clip, MENDING)
            paths = paths.beside(twins).best(HOPEFUL)
        tries = [*zip(paths.table[:MENDED], paths.fitting(), strict=False)]
        if len(clip.frames) <= LONGEST_SEEDED:
            # A near wall fits one period off as well, so the best path is also led on from the
            # frames that see farther.
            tries.append((tries[0][0], tries[0][1] & (clip.weights > clip.weights.max() / 2)))
        walks = self.refiner.walks(clip.actions)
        mended = [self.mender.mend(*each, walks, clip) for each in tries if 0 < each[1].mean() < 1]
        if mended:
            paths = paths.beside(self.refiner.refine(Poses.of(np.stack(mended)), clip, MENDING))
        return paths.best(HOPEFUL)
