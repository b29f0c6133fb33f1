"""Mapping with the wall renderer, as one stage."""

from dataclasses import replace

from worldclone.survey.mapping.walls.bundle import measure_body
from worldclone.survey.mapping.walls.geometry import start_walls, walls_of
from worldclone.survey.reconstruction import Reconstruction
from worldclone.training.pose.walls.inertial_schedule import Tracking, track
from worldclone.training.pose.walls.rigid_schedule import fit_scene
from worldclone.training.pose.walls.rounds import SceneTraining


def map_walls(
    recon: Reconstruction, settings: SceneTraining, tracking: Tracking, hopeless: float
) -> Reconstruction:
    """Leaves `recon` as it was. `hopeless` is as for `fit_scene`."""
    recon = replace(recon, registered=recon.registered.copy())
    start_walls(recon, settings.shape)
    if recon.rigid or recon.known:
        fit_scene(recon, settings, hopeless)
    else:
        track(recon, settings, tracking, hopeless < 1)
    if not recon.rigid:
        recon.outline = walls_of(recon).outline()
        if recon.known:
            measure_body(recon)
    return recon
