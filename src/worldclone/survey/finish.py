"""From a finished `Reconstruction` to the parts of a clone."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from worldclone.data.episode import Actions, Floats
from worldclone.models.commands import LAGS
from worldclone.models.scene.renderer import with_pitches
from worldclone.survey.codec import PoseCodec, PoseSpec, StoredRenderer
from worldclone.survey.collision.contour import onto_contacts
from worldclone.survey.geometry.occupancy import BLUR
from worldclone.survey.geometry.polygons import Rings, simplify, visited_area
from worldclone.survey.localization.database import contrast
from worldclone.survey.momentum_codec import MomentumCodec
from worldclone.survey.motion.contact_factors import BodyParams
from worldclone.survey.motion.linear import LinearMotionModel
from worldclone.survey.reconstruction import SAMPLE_FRAMES, Reconstruction


def build_codec(recon: Reconstruction, most_views: int) -> PoseCodec:
    renderer, front_end, keyframes = recon.renderer, recon.front_end, recon.keyframes(SAMPLE_FRAMES)
    assert renderer is not None
    errors = recon.errors(keyframes).mean(1).cpu().numpy()
    views = np.flatnonzero(recon.usable() & recon.odometry.fresh)
    views = views[:: -(-len(views) // most_views)]
    outline, body, control = recon.outline, recon.body, recon.cache.pitch_control
    if not recon.rigid and outline is None:  # so the edge of the visited area stops its centre
        outline, body = _felt_outline(recon), BodyParams(0)
    spec = PoseSpec(
        size=renderer.size,
        actions=recon.odometry.action_count,
        renderer=StoredRenderer(kind=renderer.kind, spec=renderer.spec.model_dump(mode="json")),
        views=len(views),
        stillness=front_end.static_threshold,
        match_noise=front_end.match_noise,
        depth=recon.depth(),
        usual_error=float(np.median(errors)) + 1e-6,
        usual_share=float(np.median(errors / (contrast(recon.pictures_in(keyframes)) + 1e-3))),
        overlay=recon.cache.overlay is not None,
        vectors=recon.cache.space,
        pitch=control and control.scaled(front_end.pitch_scale),
        outline=[ring.round(5).tolist() for ring in outline] if outline else None,
    )
    codec = PoseCodec(spec) if recon.rigid else MomentumCodec(spec)
    codec.scene, codec.features = renderer, deepcopy(front_end.features)
    codec.overlay = deepcopy(recon.cache.overlay)
    buffers = {
        "motions": recon.motion.steady().to_array(),
        "view_features": front_end.features(recon.cache.small[views]).numpy(),
        "view_poses": recon.poses.take(views).to_array(),
    }
    if control:
        buffers["view_pitches"] = recon.pitches()[views, 0]
    if isinstance(motion := recon.motion, LinearMotionModel):
        buffers |= {
            "pushes": motion.gains.to_array(),
            "carry": motion.retention,
            "lagged": motion.lagged.reshape(LAGS, -1, 3),
            "body": np.array(body),
        }
    for name, values in buffers.items():
        codec.get_buffer(name).copy_(torch.from_numpy(values))
    return codec.to(recon.device).eval()


def _felt_outline(recon: Reconstruction) -> Rings:
    known = recon.usable() & (recon.odometry.ages >= LAGS)
    residuals = recon.motion.residuals(recon.odometry, recon.poses)
    edge = simplify(visited_area(*recon.boundary_points()), BLUR)
    return onto_contacts(edge, recon.poses.to_array()[known, :2], residuals[known, :2])


def trajectories_of(recon: Reconstruction) -> list[tuple[Floats, Actions]]:
    """The latents (T+1, D) and the actions (T,) of each segment that is on the map."""
    latents = with_pitches(recon.poses.latents(), recon.pitches())
    return recon.odometry.trajectories(latents, recon.cache.taken, recon.registered)


def notes_of(recon: Reconstruction) -> dict[str, Any]:
    """What the clone tells its user of the survey."""
    assert recon.renderer is not None
    return {
        "momentum": not recon.rigid,
        "looks_up_and_down": recon.cache.pitches is not None,
        "level_ground": recon.heights is None,
        "placed": float(recon.usable().mean()),
        "fixed_to_lens": 1 - recon.clear_pixels().float().mean().item(),
        "motions": [
            {"ahead": ahead, "left": left, "turn_degrees": float(np.degrees(turn))}
            for ahead, left, turn in recon.motion.steady().to_array().round(7).tolist()
            if recon.cache.space is None
        ],
        "field_of_view_degrees": round(recon.renderer.lens().field_of_view, 2),
        "decoder_mse": recon.errors(recon.keyframes(SAMPLE_FRAMES)).mean().item(),
    }
