"""Whether the episodes show one map.

Two groups of episodes that share no view may show two maps. But so do walks that are too short to
meet, that keep to other headings, or that follow one track in opposite directions. A no therefore
needs walks that would have met.
"""

import numpy as np
from numpy.typing import NDArray

from worldclone.data.checks.finding import Finding
from worldclone.data.checks.views import Views

Indices = NDArray[np.intp]

SAME_PLACE_DETAILS = 0.7
"""A distance between pictures, in what a slide by one pixel changes."""
SURE_GROUP, POSSIBLE_GROUP = (6, 50), (2, 20)
"""The fewest episodes, and shared views, of a group that proves a second map or may be one."""
SPLIT_SHARE, JOINED_SHARE = 0.06, 0.15
"""Of a group's shared views, those that it shares with the other group."""
MIN_BRIDGE_VIEWS = 10
"""A walk that shares this many views, and `JOINED_SHARE` of its own, with each group joins them."""
MIN_LINKED_SHARE, MIN_JOINED_EPISODES = 0.05, 0.8
"""Shares of the telling views, and of the episodes."""
MIN_PARTNERS, MIN_PARTNER_SHARE = 3, 0.2
"""The others of its group, as a number and as a share, with which a typical walk shares a view."""
MAX_STEP_SHARE = 0.9
"""Of the distance between unrelated views. Past it, one frame does not overlap the next."""
AHEAD_STEPS = 20
TRACK_SHARE = 0.9
"""Of the walks that meet, those that go on the same way."""
PROBED_VIEWS = 300
SLIDE_PIXELS = 4


def check_single_map(views: Views) -> Finding:
    match, count = views.other_episode, views.episode[-1] + 1
    if count < 2:
        return Finding("cannot tell", "There is only one episode.")
    linked = views.telling & (match.distance < SAME_PLACE_DETAILS * views.detail)
    links = np.zeros((count, count))
    np.add.at(links, (views.episode[linked], views.episode[match.index[linked]]), 1)
    links += links.T
    joined = np.flatnonzero(links.any(1))
    links = links[joined][:, joined]
    seen = f"{len(joined)} of {count} sampled episodes share views with others."
    most = len(joined) > MIN_JOINED_EPISODES * count
    crossing, group = _weakest_cut(links, *SURE_GROUP)
    if crossing < SPLIT_SHARE:
        apart = (
            f"About {len(group)} of {count} sampled episodes share almost no view with the others"
        )
        partners = np.median((links[group][:, group] > 0).sum(1))
        if not most or partners < max(MIN_PARTNERS, MIN_PARTNER_SHARE * len(group)):
            return Finding("cannot tell", f"{seen} Each sees too little to meet many of them.")
        inside = links[:, group].sum(1)
        fewer = np.minimum(inside, links.sum(1) - inside)
        if (fewer >= np.maximum(MIN_BRIDGE_VIEWS, JOINED_SHARE * links.sum(1))).any():
            return Finding("cannot tell", f"{apart}, but some walk passes between the two parts.")
        if _steps_are_jumps(views) or _share_across(views, joined[group]) > SPLIT_SHARE:
            return Finding("cannot tell", f"{apart}, but they may only face other ways.")
        if _follow_a_track(views, np.flatnonzero(linked)):
            return Finding("cannot tell", f"{apart}, as on a track that is driven both ways.")
        return Finding(
            "no", f"{apart}. They show another map, or a part of this one that no walk connects."
        )
    overlap = linked.sum() > MIN_LINKED_SHARE * views.telling.sum()
    if most and overlap and _weakest_cut(links, *POSSIBLE_GROUP)[0] > JOINED_SHARE:
        return Finding("yes", seen)
    return Finding("cannot tell", f"{seen} The overlap is small, as in a large map or in many.")


def _steps_are_jumps(views: Views) -> bool:
    shuffled = np.random.default_rng(0).permutation(views.before)
    return bool(
        views.step > MAX_STEP_SHARE * np.median(np.linalg.norm(views.before - shuffled, axis=1))
    )


def _share_across(views: Views, group: Indices) -> float:
    """Of a group's shared views, those that it shares with others, if a view may slide sideways."""
    inside = np.isin(views.episode, group)
    probes = _thinned(np.flatnonzero(inside & views.telling))
    pictures = views.before.reshape(-1, *views.mean.shape) + views.mean
    pictures -= pictures.mean((0, 1, 2))
    width = pictures.shape[2]
    squares = np.full((len(probes), len(pictures)), np.inf, np.float32)
    for slide in range(-SLIDE_PIXELS, SLIDE_PIXELS + 1):
        one, other = (
            part[:, :, max(start, 0) : width + min(start, 0)].reshape(len(part), -1)
            for part, start in ((pictures[probes], slide), (pictures, -slide))
        )
        apart = np.square(one).sum(1)[:, None] + np.square(other).sum(1) - 2 * one @ other.T
        np.minimum(squares, apart * width / (width - abs(slide)), out=squares)
    squares[views.episode[probes, None] == views.episode] = np.inf
    shared = squares.min(1) < np.square(SAME_PLACE_DETAILS * views.detail[probes])
    return float(np.sum(shared & ~inside[squares.argmin(1)]) / max(shared.sum(), 1))


def _follow_a_track(views: Views, linked: Indices) -> bool:
    """Whether a walk, after meeting another, nearly always goes where that one went next."""
    reach, episode = (
        2 * AHEAD_STEPS,
        np.pad(views.episode, (0, 2 * AHEAD_STEPS), constant_values=-1),
    )
    met = views.other_episode.index[linked]
    room = episode[linked] == episode[linked + AHEAD_STEPS]
    room &= (episode[met - reach] == episode[met]) & (episode[met + reach] == episode[met])
    same_way = []
    for view in _thinned(linked[room]):
        other = views.other_episode.index[view]
        around = views.before[other - reach : other + reach + 1]
        nearest = np.linalg.norm(around - views.before[view + AHEAD_STEPS], axis=1).argmin()
        same_way.append(nearest > reach)
    return sum(same_way) >= TRACK_SHARE * len(same_way)


def _thinned(indices: Indices) -> Indices:
    return indices[:: 1 + len(indices) // PROBED_VIEWS]


def _weakest_cut(links: NDArray[np.float64], episodes: int, views: int) -> tuple[float, Indices]:
    """The smallest conductance of a split into two such groups, and the smaller group."""
    cuts = [(1.0, np.arange(0))]
    if len(links) < 2 * episodes:
        return cuts[0]
    degree = links.sum(1)
    scale = degree**-0.5
    # Two axes: where the groups share nothing at all, either may be the one that parts them.
    axes = np.linalg.eigh(links * scale * scale[:, None])[1][:, -2:] * scale[:, None]
    for order in np.argsort(axes, 0).T:
        for size in range(episodes, len(links) - episodes + 1):
            one, other = order[:size], order[size:]
            volume = min(degree[one].sum(), degree[other].sum())
            if volume >= 2 * views:
                cuts.append((links[one][:, other].sum() / volume, min(one, other, key=len)))
    return min(cuts, key=lambda cut: cut[0])
