"""The table `survey.voxels`."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from worldclone.models.parts import Config


class VoxelTraining(Config):
    above: PositiveFloat
    """Voxels are trained if the walls leave more than this share of the variance unexplained."""
    rounds: int = Field(ge=1, le=16)
    """Each after the first adds a level, while there is room and something to see from so near."""
    rays: PositiveInt
    growth: float = Field(ge=1)
    most_rays: PositiveInt
    """The first round's rays, each next one's as a multiple, and the most of any."""
    voxels: int = Field(ge=10_000, le=200_000_000)
    """The most of all levels while training, at about 80 bytes each."""
    coarsest: int = Field(48, ge=8, le=128)
    """The first round's cells along the longest view."""
    cells_per_pixel: float = Field(1.0, gt=0, le=4)
    """At the far end of a level and a field of view of 90°; at its near end, half as many."""
    colour_rate: PositiveFloat = 0.1
    density_rate: PositiveFloat = 0.4
    final_ratio: float = Field(0.3, gt=0, le=1)
    """Of the voxels' rates, at the end of a round."""
    pose_fading: float = Field(0.5, gt=0, le=1)
    """Each round's rates of poses and camera, as a multiple of the last one's."""
    robust: PositiveFloat = 1.0
    compactness: NonNegativeFloat = 0.03
    damping: PositiveFloat = 3.0
    """As in `Loss`, with the damping in cells of the finest level. The last round has none."""
    visible: float = Field(0.05, gt=0, lt=1)
    """A cell is seen if some ray takes this share of its colour from it."""
    plain: PositiveFloat = 0.1
    """A plain pixel is trained on half as often as one that differs from its neighbours by this."""

    def rays_in(self, index: int) -> int:
        return min(round(self.rays * self.growth**index), self.most_rays)
