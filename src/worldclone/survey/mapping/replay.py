"""Replacing broken stretches by a replay of their actions through the contact model.

Close to a wall, pictures mislead: stripes match one period off, and a blank wall matches anywhere.
The frames that they drag away then teach the renderer a texture that keeps them there. Such a
stretch has steps that no agent could take, and a replay of its actions shows where it went.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d

from worldclone.survey.geometry.odometry import Odometry
from worldclone.survey.geometry.se2 import SE2, Mask
from worldclone.survey.motion.contact_step import ContactModel

# Lengths are in steps.
SOUND, BROKEN = 0.2, 0.3
"""The errors of a step up to which it is trusted, and from which its stretch is replayed."""
LONGEST_MISS = 1.2


def replayed(odometry: Odometry, poses: SE2, clear: Mask, contact_model: ContactModel) -> SE2:
    """(N,) with the broken stretches between `clear` frames (N,) replaced by their replays, where
    those arrive about where the trajectory goes on."""
    frames, ages = np.arange(len(odometry)), odometry.ages
    inputs = contact_model.motion.inputs(odometry)
    errors = np.hypot(*contact_model.errors(odometry, poses)[:, :2].T)
    sound = clear & (maximum_filter1d(errors, 3) < SOUND)
    trusted = sound & np.roll(sound, 1) | (ages < 2)

    # Headings are seldom misled, and stay as they are.
    replay, pasts = poses.position.copy(), SE2(poses.position.copy(), poses.heading)
    for age in range(2, ages.max() + 1):
        t = np.flatnonzero(ages == age)
        replay[t] = contact_model.step(
            pasts.take(t - 2), pasts.take(t - 1), inputs.take(t)
        ).position
        pasts.position[t] = replay[t]
        anew = np.append(t[trusted[t]], t[trusted[t]] - 1)
        pasts.position[anew] = poses.position[anew]

    firsts, stretch = np.flatnonzero(trusted), trusted.cumsum() - 1
    lasts = np.append(firsts[1:], 0)
    misses, worst = (poses.position - replay)[lasts], np.maximum.reduceat(errors, firsts)
    better = (worst > BROKEN) & (np.abs(misses) < (BROKEN + worst).clip(max=LONGEST_MISS))
    better &= ages[lasts] > 1
    shares = (frames - firsts[stretch]) / np.abs(lasts - firsts).clip(min=1)[stretch]
    chosen = better[stretch] & ~trusted
    return SE2(np.where(chosen, replay + shares * misses[stretch], poses.position), poses.heading)
