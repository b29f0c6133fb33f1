"""Places that are shaped like a given one: the only ones that can look the same."""

import numpy as np
import torch

from worldclone.data.episode import Floats
from worldclone.models.scene.decoder import SceneDecoder
from worldclone.survey.geometry.se2 import SE2, Complex, Indices
from worldclone.survey.photometric.align import PhotometricCost

SAME_SHAPE = 0.06
"""The mean relative difference in depth, over a frame's rays, up to which two views may match."""
ODD_RAY = 0.3
"""The most that one ray adds to it: a ray that grazes a corner may end anywhere."""
MOST_FEET = 2048
MOST_ALIASES = 600


def along_walls(scene: SceneDecoder, spacing: float) -> tuple[SE2, Indices]:
    """Points `spacing` steps apart, from left to right as seen from open space, each facing into
    its wall; and how many of that wall's points come before each."""
    lefts, rights = _ends(scene)
    counts = np.ceil(np.abs(rights - lefts) / spacing).astype(int)[::-1]
    wall = np.repeat(np.arange(len(lefts))[::-1], counts)
    count = np.arange(len(wall)) - np.repeat(np.cumsum(counts) - counts, counts)
    heading = np.angle(1j * (rights - lefts))[wall]
    poses = SE2(lefts[wall], heading).compose(SE2(-1j * spacing * (count + 0.5), 0 * heading))
    return poses, count


class AliasSearch:
    """Carries a trajectory from the wall that it sees most to every other wall."""

    def __init__(self, scene: SceneDecoder, spacing: float) -> None:
        self.scene, (lefts, rights) = scene, _ends(scene)
        self.feet, _ = along_walls(scene, max(spacing, np.abs(rights - lefts).sum() / MOST_FEET))
        self.ends = [SE2(end, np.angle(1j * (rights - lefts))) for end in (lefts, rights)]

    def of(self, start: Floats, cost: PhotometricCost) -> Floats:
        """(3,) → the starts (K, 3) from which the walls stand as they do from this one.

        Those that are as far from a wall's end come first, then those anywhere along a wall.
        """
        view, own = cost.preview.view, SE2.from_array(start[None])
        origins, ahead, hits = self.scene.cast(cost.poses(start), view)
        wall = np.bincount(hits.wall.flatten().cpu().numpy()).argmax(0, keepdims=True)
        cornered = [
            ends.compose(ends.take(wall).inverse().compose(own)).to_array() for ends in self.ends
        ]
        # The trajectory is held by the middle of the stretch that it sees.
        directions = _complex(ahead)[:, None] * (1 - 1j * view.optics.rays.cpu().numpy())
        points = _complex(origins)[:, None] + hits.depths.cpu().numpy() * directions
        middle = points[hits.wall.cpu().numpy() == wall].mean(keepdims=True)
        foot = SE2(middle * self.scene.reach.item(), self.ends[0].heading[wall])
        table = np.concatenate(
            [*cornered, self.feet.compose(foot.inverse().compose(own)).to_array()]
        )

        alike = np.arange(len(table))
        for frame, depths in enumerate(hits.depths):
            others = self.scene.cast(cost.poses(table[alike])[:, frame], view)[2].depths
            gaps = (others / depths).log().abs().clamp(max=ODD_RAY).mean(1)
            alike = alike[(gaps < SAME_SHAPE).cpu().numpy()]
        slid = alike >= sum(map(len, cornered))
        sampled = alike[slid][:: 1 + slid.sum() // MOST_ALIASES]
        return table[np.append(alike[~slid], sampled)[:MOST_ALIASES]]


def _ends(scene: SceneDecoder) -> tuple[Complex, Complex]:
    """Each wall's left and right end, in steps."""
    rings = [ring @ np.array([1, 1j]) * scene.reach.item() for ring in scene.walls.rings()]
    return np.concatenate([np.roll(ring, -1) for ring in rings]), np.concatenate(rings)


def _complex(points: torch.Tensor) -> Complex:
    return points.cpu().numpy() @ np.array([1, 1j])
