"""Sensor noise, priors and schedules. A step is the length of the main action's move."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from worldclone.models.parts import Config

Share = Annotated[float, Field(ge=0, le=1)]


class MatchConfig(Config):
    """How far apart two frames are that match."""

    heading_sigma_radians: PositiveFloat = 0.15
    least_sigma_steps: PositiveFloat = 0.25
    """Of their positions. The data gives the rest."""
    loop_gap_share: Share = 0.2
    """A loop closes if its gap is at most this share of its length."""
    least_closed_share: Share = 0.01
    """Of the loops, for each action to be one rigid motion."""


class RegistrationConfig(Config):
    """Placing the segments on one map."""

    attempts: PositiveInt = 6
    """Maps grown from different segments. Fewer, if two come out alike."""
    regrowths: PositiveInt = 5
    growth_share: Share = 0.2
    """By which the map grows in each round."""
    cell_sigmas: PositiveFloat = 5
    """The side of a cell, and the distance within which a match supports a proposal, as multiples
    of the usual distance between matched frames."""
    allowance: PositiveFloat = 3.0
    """A frame votes for a pose if the map's view there is at most about this many times as far from
    it as its best match anywhere, in squared distance between descriptors."""
    cut_votes: PositiveFloat = 8.0
    """A segment is cut where its two ends find this many more votes apart than together."""
    least_agreement: Share = 0.08
    sure_agreement: Share = 0.35
    """The evidence per frame that segments find in each other's map. Below the first they are not
    rigid. Above the second they are, so momentum cannot explain what is still wrong."""


class BundleConfig(Config):
    """Bundle adjustment of every frame's pose and the walls."""

    first_sigma_steps: PositiveFloat = 0.25
    last_sigma_steps: PositiveFloat = 0.025
    tightening: Share = 0.8
    """A free step's sigma shrinks by this factor in each round, from the first to the last."""
    manhattan_agreement: Share = 0.7
    """How well the walls must agree on two axes for any to be held to them. 1 means never."""
    manhattan_radians: PositiveFloat = 0.35
    manhattan_sigma_radians: PositiveFloat = 0.001
    """Walls within the first of an axis are held to it with this sigma."""
    least_faithful_share: Share = 0.6
    """Of the training frames, early on. With fewer, the map will not hold and is given up."""


class OutlierConfig(Config):
    error_ratio: float = Field(default=2.5, gt=1)
    """A segment is dropped if its error is this many times that of others in the same regions."""
    jump_steps: PositiveFloat = 2.0
    """A larger motion residual is no wall's doing, and cuts the segment."""
    least_registered_share: Share = 0.5
    """Of the frames. With fewer on the map, there is no survey."""


class ValidationConfig(Config):
    least_explained_share: Share = 0.9
    blurred_error_ratio: PositiveFloat = 6
    """A frame that is right at a low resolution may have this many times the usual error."""
    least_consistent_share: Share = 0.7
    """With momentum, frames are placed by their pictures, and may fit whatever the actions were.
    So this share must lie within `miss_steps` of what the dynamics predict."""
    miss_steps: PositiveFloat = 0.7
    prediction_length: PositiveInt = 8
    """In actions. A path can smooth over one step that is not its action's, but not their sum."""


class SurveyConfig(Config):
    segment_length: int = Field(default=512, ge=8)
    """In actions. A longer episode is cut, so that a small error in the motions stays small."""
    keyframe_mebibytes: PositiveInt = 768
    """Of frames at full size, which the renderer learns."""
    matches: MatchConfig = MatchConfig()
    registration: RegistrationConfig = RegistrationConfig()
    bundle: BundleConfig = BundleConfig()
    outliers: OutlierConfig = OutlierConfig()
    validation: ValidationConfig = ValidationConfig()
