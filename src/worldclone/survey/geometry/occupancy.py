"""An occupancy grid of the visited area. Its edge is where the agent met obstacles."""

import numpy as np
from scipy import ndimage
from scipy.ndimage import distance_transform_edt, gaussian_filter
from scipy.special import expit

from worldclone.data.episode import Floats
from worldclone.survey.geometry.se2 import Complex, Indices, Mask

# Lengths are in steps.
FINEST_CELL = 0.125
MAX_CELLS = 512
BORDER = 3.0
BLUR = 0.3
"""About the error of a place."""
THIN = 0.3
"""Ground is covered down to this share of the visits nearby, and a third of it of all visits."""
SMALLEST_AREA = 3.0
"""Of a hole or an island, in square steps. Smaller ones are there by chance."""


class Grid:
    """Square cells over places (N,), a few outliers aside."""

    def __init__(self, places: Complex) -> None:
        points = np.column_stack([places.real, places.imag])
        low, high = np.quantile(points, [0.001, 0.999], 0)
        self.low, sides = low - BORDER, high - low + 2 * BORDER
        self.cell = max(FINEST_CELL, float(sides.max()) / MAX_CELLS)
        self.shape = (sides / self.cell).astype(int)

    def cells(self, places: Complex) -> tuple[Indices, ...]:
        cells = (np.column_stack([places.real, places.imag]) - self.low) / self.cell
        return tuple(cells.astype(int).clip(0, self.shape - 1).T)

    def sums(self, places: Complex, values: Complex | float) -> Complex:
        sums = np.zeros(self.shape, complex)
        np.add.at(sums, self.cells(places), values + 0j)
        return sums

    def blurred(self, values: np.ndarray, width: float) -> np.ndarray:
        return gaussian_filter(values, width / self.cell, axes=(0, 1))


class OccupancyGrid(Grid):
    def __init__(self, places: Complex) -> None:
        super().__init__(places)
        visits = self.sums(places, 1.0).real
        # Agents linger at walls, and must not make the open ground beside them look empty.
        density = self.blurred(visits.clip(max=2), BLUR)
        nearby = self.blurred(density**2, 5 * BLUR) / (self.blurred(density, 5 * BLUR) + 1e-9)
        covered = density > THIN * np.maximum(nearby, np.median(density[visits > 0]) / 3)
        covered = self._without_specks(~self._without_specks(~covered))
        inward = distance_transform_edt(covered) - distance_transform_edt(~covered)
        self.inward = gaussian_filter(inward * self.cell, 1.2)

    def contact_directions(self, starts: Complex, strides: Complex, margin: float) -> Floats:
        """(N, 3, 3): projections onto the ways in which a wall may push each free stride back."""
        gradients = np.stack(np.gradient(self.inward, self.cell), -1)
        normals = self.blurred(gradients, BLUR) @ np.array([1, 1j])
        moments = self.blurred(gradients[..., None] * gradients[..., None, :], BLUR)
        across = np.zeros((len(starts), 2, 2))
        for share in (0.5, 1.0):
            cells = self.cells(starts + share * strides)
            normal = normals[cells]
            leaving = (np.abs(normal) > 0.85) & ((strides * normal.conj()).real > margin / 4)
            near = expit(8 * (1 - self.inward[cells] / margin)) * ~leaving
            across += near[:, None, None] * moments[cells] / 2
        return np.pad(across @ across, ((0, 0), (0, 1), (0, 1)))

    def outside(self, places: Complex) -> Complex:
        """(N,) the way back to the covered ground from each place beyond it, and else 0."""
        cells = self.cells(places)
        nearest = distance_transform_edt(self.inward < 0, return_indices=True)[1][:, *cells]
        edge = (self.low + self.cell * (nearest.T + 0.5)) @ np.array([1, 1j])
        return (edge - places) * (self.inward[cells] < 0)

    def sides(self) -> tuple[Floats, Floats]:
        """Points (n, 2) on the covered ground, and just outside it."""
        masks = self.inward > 0, (self.inward <= 0) & (self.inward > -3 * self.cell)
        inside, outside = (self.low + self.cell * (np.argwhere(mask) + 0.5) for mask in masks)
        return inside, outside

    def _without_specks(self, mask: Mask) -> Mask:
        labels, _ = ndimage.label(mask)
        areas = np.bincount(labels.flatten()) * self.cell**2
        return mask & (areas >= min(SMALLEST_AREA, areas[1:].max(initial=0)))[labels]
