"""Perceptual aliases by shape: places from which the walls stand as they do from a given one."""

import numpy as np

from worldclone.data.episode import Floats
from worldclone.survey.geometry.polygons import Rings
from worldclone.survey.geometry.se2 import SE2, Complex, Indices
from worldclone.survey.photometric.align import PhotometricCost

SAME_SHAPE = 0.06
"""The mean relative difference in depth, over a frame's rays, up to which two views may match."""
ODD_RAY = 0.3
"""The most that one ray adds to it: a ray that grazes a corner may end anywhere."""
MOST_FEET = 2048
MOST_ALIASES = 600


def along_walls(outline: Rings, spacing: float) -> tuple[SE2, Indices]:
    """Points `spacing` steps apart, from left to right as seen from open space, each facing into
    its wall; and how many of that wall's points come before each."""
    lefts, rights = _ends(outline)
    counts = np.ceil(np.abs(rights - lefts) / spacing).astype(int)[::-1]
    wall = np.repeat(np.arange(len(lefts))[::-1], counts)
    count = np.arange(len(wall)) - np.repeat(np.cumsum(counts) - counts, counts)
    heading = np.angle(1j * (rights - lefts))[wall]
    poses = SE2(lefts[wall], heading).compose(SE2(-1j * spacing * (count + 0.5), 0 * heading))
    return poses, count


class AliasSearch:
    """Carries a clip from the wall that it sees most to every other wall."""

    def __init__(self, outline: Rings, spacing: float) -> None:
        lefts, rights = _ends(outline)
        self.feet, _ = along_walls(outline, max(spacing, np.abs(rights - lefts).sum() / MOST_FEET))
        self.ends = [SE2(end, np.angle(1j * (rights - lefts))) for end in (lefts, rights)]

    def of(self, start: Floats, cost: PhotometricCost) -> Floats:
        """(3,) → the starts (K, 3) from which the walls stand as they do from this one.

        Those that are as far from a wall's end come first, then those anywhere along a wall.
        """
        own = SE2.from_array(start[None])
        scan = cost.preview.scan(cost.poses(start))
        assert scan.walls is not None
        wall = np.bincount(scan.walls.flatten()).argmax(0, keepdims=True)
        cornered = [ends.compose(ends.take(wall).inverse().compose(own)) for ends in self.ends]
        # The clip is held by the middle of the stretch that it sees.
        foot = SE2(scan.points[scan.walls == wall].mean(keepdims=True), self.ends[0].heading[wall])
        sliding = self.feet.compose(foot.inverse().compose(own))
        table = np.concatenate([each.to_array() for each in (*cornered, sliding)])

        alike = np.arange(len(table))
        for frame, ranges in enumerate(scan.ranges):
            others = cost.preview.scan(cost.poses(table[alike])[:, frame]).ranges
            alike = alike[np.abs(np.log(others / ranges)).clip(max=ODD_RAY).mean(1) < SAME_SHAPE]
        slid = alike >= len(table) - len(sliding.heading)
        sampled = alike[slid][:: 1 + slid.sum() // MOST_ALIASES]
        return table[np.append(alike[~slid], sampled)[:MOST_ALIASES]]


def _ends(outline: Rings) -> tuple[Complex, Complex]:
    """Each wall's left and right end, in steps."""
    rings = [ring @ np.array([1, 1j]) for ring in outline]
    return np.concatenate([np.roll(ring, -1) for ring in rings]), np.concatenate(rings)
