"""Turning masks into polygons that are simple enough to edit by hand.

A polygon is a (corners, 2) array of x and y in pixels.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from edgewise.runner.postprocess.masks import Rle, decode_window

_SPECK = 0.01  # a part or a hole smaller than this share of the mask's area is left out


def outlines_of(mask: Rle) -> list[np.ndarray]:
    """Return a polygon for each part of a mask, largest first. Holes are bridged to the outline."""
    columns, left = decode_window(mask)
    area = np.count_nonzero(columns)
    if not area:
        return []
    # OpenCV's contours pass through pixel centres. At twice the size, they round to pixel edges.
    doubled = cv2.resize(columns, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    edges = [(contour + 1) // 2 for contour in contours]
    areas = np.array([cv2.contourArea(edge) for edge in edges])
    kept = [at for at in np.argsort(-areas) if areas[at] >= min(_SPECK * area, areas.max())]
    parents = hierarchy[0, :, 3]
    polygons = {at: _simplified(edges[at], int(area)) + np.array([left, 0]) for at in kept}
    return [
        joined([polygons[part], *(polygons[hole] for hole in kept if parents[hole] == part)])
        for part in kept
        if parents[part] < 0
    ]


def _simplified(edge: np.ndarray, area: int) -> np.ndarray:
    """Simplify a contour to within 1.5 pixels: less for a small object, more for a huge one."""
    side = area**0.5
    tolerance = max(min(side / 40, 1.5), side / 300)
    corners = cv2.approxPolyDP(edge, tolerance, closed=True)
    if cv2.contourArea(corners) < cv2.contourArea(edge) / 2:  # too thin for the tolerance
        corners = cv2.approxPolyDP(edge, 0, closed=True)
    return corners.reshape(-1, 2).astype(float)


def joined(polygons: Sequence[np.ndarray]) -> np.ndarray:
    """Join polygons into one, by bridges of zero width between their nearest corners."""
    whole = polygons[0]
    for polygon in polygons[1:]:
        distances = np.linalg.norm(whole[:, None] - polygon, axis=2)
        leaves, arrives = np.unravel_index(distances.argmin(), distances.shape)
        detour = [polygon[arrives:], polygon[: arrives + 1]]
        whole = np.vstack([whole[: leaves + 1], *detour, whole[leaves:]])
    return whole
