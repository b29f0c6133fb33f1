"""Walking torn stretches again, by inertia and the walls alone.

Close to a wall, pictures mislead: stripes match one period off, and a blank wall matches anywhere.
The frames that they drag away then teach the decoder a texture that keeps them there. Such a
stretch has steps that no walker could take, and a replay of its actions shows where it went.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d

from worldclone.survey.geometry.odometry import Mask, Poses, Walks
from worldclone.survey.motion.contact_step import Physics
from worldclone.survey.motion.linear import histories

# Lengths are in steps.
SOUND, TORN = 0.2, 0.3
"""The errors of a step up to which it is trusted, and from which its stretch is replayed."""
LONGEST_MISS = 1.2


def replayed(walks: Walks, poses: Poses, clear: Mask, physics: Physics) -> Poses:
    """(N,) with the torn stretches between `clear` frames (N,) replaced by their replays, where
    those arrive about where the walk goes on."""
    frames, history = np.arange(len(walks)), histories(walks)
    ages = frames - walks.starts[walks.leg]
    errors = np.hypot(*physics.errors(walks, poses)[:, :2].T)
    sound = clear & (maximum_filter1d(errors, 3) < SOUND)
    trusted = sound & np.roll(sound, 1) | (ages < 2)

    # Headings are seldom misled, and stay as they are.
    replay, pasts = poses.position.copy(), Poses(poses.position.copy(), poses.heading)
    for age in range(2, ages.max() + 1):
        t = np.flatnonzero(ages == age)
        replay[t] = physics.step(pasts.at(t - 2), pasts.at(t - 1), history[t]).position
        pasts.position[t] = replay[t]
        anew = np.append(t[trusted[t]], t[trusted[t]] - 1)
        pasts.position[anew] = poses.position[anew]

    firsts, stretch = np.flatnonzero(trusted), trusted.cumsum() - 1
    lasts = np.append(firsts[1:], 0)
    misses, worst = (poses.position - replay)[lasts], np.maximum.reduceat(errors, firsts)
    better = (worst > TORN) & (np.abs(misses) < (TORN + worst).clip(max=LONGEST_MISS))
    better &= ages[lasts] > 1
    shares = (frames - firsts[stretch]) / np.abs(lasts - firsts).clip(min=1)[stretch]
    chosen = better[stretch] & ~trusted
    return Poses(np.where(chosen, replay + shares * misses[stretch], poses.position), poses.heading)
