"""The survey of a vehicle that drives laps: their poses, stored views, and the dynamics."""

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt

from worldclone import progress
from worldclone.data.episode import Floats
from worldclone.models.commands import LAGS
from worldclone.models.features import Features
from worldclone.models.scene.stored_views import StoredViewsSpec
from worldclone.models.track import SIGMAS, TrackDynamics, TrackSpec
from worldclone.survey.codec import PoseSpec, StoredRenderer
from worldclone.survey.frontend.descriptors import fit_features
from worldclone.survey.frontend.frames import FrameCache
from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Indices
from worldclone.survey.initialization.initializer import FEWEST_STEPS
from worldclone.survey.motion.fitting import fit_motion
from worldclone.survey.track.flow import MeanFlow
from worldclone.survey.track.laps import Laps, map_laps
from worldclone.survey.track.recurrence import first_returns, follows_track, match_laps
from worldclone.survey.track_codec import TrackCodec
from worldclone.training.data.dataset import TrainingSet
from worldclone.training.pose.dynamics import note_visits
from worldclone.training.pose.frames import evenly, read_erased, read_pictures
from worldclone.training.pose.left_out import left_out
from worldclone.training.pose.measured_map import NEW_VIEW
from worldclone.training.representation import Representation

MOST_FRAMES = 30_000
"""More laps add little, and the cost of solving for them all grows faster than their number."""
STORED_BYTES = 96 << 20
ROAD = 3.0
"""So many steps beside a lap count as the ground that the log covers."""
CELL, MOST_CELLS = 0.5, 2048
DOUBT = 2.0
"""A place's correction is shrunk as if so many more steps there had needed none."""


def drives_laps(cache: FrameCache) -> bool:
    cache = cache.rejoined()
    odometry = cache.odometry(cache.changes > NEW_VIEW)
    if odometry.moved.sum() < FEWEST_STEPS:
        return False
    return follows_track(_features(cache, odometry)(cache.small), odometry)


def survey_track(dataset: TrainingSet, cache: FrameCache) -> Representation:
    """Raises `NoSurvey`."""
    cache = cache.rejoined()
    odometry = cache.odometry(cache.changes > NEW_VIEW)
    features, usual = _features(cache, odometry), float(np.median(cache.changes[odometry.moved]))
    pictures = read_pictures(dataset, cache).numpy()
    with progress.task("mapping the track", 2) as advance:
        matches = match_laps(described := features(cache.small), odometry)
        flow = MeanFlow.fitted(pictures, matches, np.flatnonzero(odometry.moved))
        advance(1)
        laps = map_laps(
            flow,
            odometry,
            cache.changes / usual,
            matches,
            first_returns(described, odometry, matches),
        )
        advance(1)
    latents = laps.poses.latents()
    trajectories = odometry.trajectories(latents, cache.taken, laps.mapped[odometry.starts])
    dynamics = _dynamics(
        cache, odometry.take(laps.mapped).unblocked(), laps.poses.take(laps.mapped)
    )
    note_visits(dynamics, trajectories, latents[laps.mapped & odometry.moved])
    notes = {
        "momentum": True,
        "track": True,
        "placed": float(laps.mapped.mean()),
        "field_of_view_degrees": round(float(np.degrees(2 * laps.scene.half_fov)), 2),
        "left_out": left_out(cache, laps.mapped, dataset),
    }
    codec = _codec(dataset, cache, laps, features, usual, matches)
    return Representation(codec, trajectories, "motion", {"survey": notes}, dynamics)


def _features(cache: FrameCache, odometry: Odometry) -> Features:
    return fit_features(cache.small, odometry, np.zeros(len(odometry)))


def _codec(
    dataset: TrainingSet,
    cache: FrameCache,
    laps: Laps,
    features: Features,
    usual: float,
    matches: Indices,
) -> TrackCodec:
    views, (height, width) = np.flatnonzero(laps.mapped), dataset.size
    stored = views[evenly(len(views), STORED_BYTES // (3 * height * width))]
    pairs = matches[evenly(len(matches), 256)]
    shown, order = np.unique(pairs, return_inverse=True)
    one, other = (read_erased(dataset, cache, shown)[order.reshape(-1, 2)] / 127.5).unbind(1)
    scene = StoredViewsSpec(size=dataset.size, views=len(stored), scene=laps.scene)
    spec = PoseSpec(
        size=dataset.size,
        actions=cache.action_count,
        vectors=cache.space,
        renderer=StoredRenderer(kind="views", spec=scene.model_dump(mode="json")),
        views=len(views),
        stillness=usual,
        match_noise=1.0,
        depth=1 / laps.scene.nearness,
        # A blend of several laps has about half the error of a single one.
        usual_error=(one - other).square().mean((1, 2, 3)).median().item() / 2 + 1e-6,
        overlay=cache.overlay is not None,
    )
    codec, table = TrackCodec(spec), torch.from_numpy(laps.poses.to_array()).float()
    codec.features, codec.overlay = features, cache.overlay
    codec.view_features, codec.view_poses = features(cache.small[views]), table[views]
    codec.scene.load_state_dict(
        {"pictures": read_erased(dataset, cache, stored), "poses": table[stored]}
    )
    return codec.eval()


@torch.no_grad()
def _dynamics(cache: FrameCache, odometry: Odometry, poses: SE2) -> TrackDynamics:
    steps, known = poses.increments(), odometry.ages >= min(LAGS, np.median(odometry.ages))
    motion = fit_motion(odometry, steps, known[:, None] + 1e-3)
    frames = np.flatnonzero(known & (odometry.actions >= 0))
    residuals = motion.free_steps(odometry, steps).delta_to(steps)[frames]
    begun = poses.latents()[frames - 1]
    _, cells, counts = np.unique((begun / SIGMAS).round(), False, True, True, axis=0)

    def sums(values: Floats) -> Floats:
        return np.column_stack([np.bincount(cells.flatten(), column) for column in values.T])

    reach = float(np.abs(begun[:, :2]).max() + 2 * ROAD)
    side = min(MOST_CELLS, 2 + int(2 * reach / CELL))
    cell = 2 * reach / (side - 1)
    edges = np.linspace(-reach - cell / 2, reach + cell / 2, side + 1)
    driven = np.histogram2d(begun[:, 1], begun[:, 0], edges)[0]
    spec = TrackSpec(
        actions=cache.action_count, vectors=cache.space, cells=side, reach=reach, places=len(counts)
    )
    model = TrackDynamics(spec)
    parts = {
        "pushes": motion.gains.to_array(),
        "carry": motion.retention,
        "lagged": motion.lagged.reshape(LAGS, -1, 3),
        "places": sums(begun) / counts[:, None],
        "corrections": sums(residuals) / (counts[:, None] + DOUBT),
        "counts": counts,
        "clearance": (ROAD - cell * distance_transform_edt(driven == 0)).clip(min=-1)[None],
    }
    for name, values in parts.items():
        getattr(model, name).copy_(torch.from_numpy(values))
    return model
