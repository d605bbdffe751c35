"""How like oscillating readings a simulated course is, whatever the mapping and the noise.

Three measures ask for more and more. None needs an inner solve, and none has the plateau that the
objective has wherever the phase is wrong.
"""

import numpy as np

from semiquant_ext.arrays import Floats
from semiquant_ext.search.swings import Rhythm, count_swings

# In periods: how far the readings are shifted, and by how much they drift over the whole course.
_SHIFTS, _DRIFTS = np.linspace(-0.5, 0.5, 11), np.linspace(-1.0, 1.0, 11)
# Per squared period of either. It leads a search to the readings' own period and phase.
_WARP_COST = 0.4
# Swings with a smaller share of the course's variance than this count for little.
_FAINT = 1e-3
# A course whose range is a smaller share of its level may be integration error.
_FLAT = 1e-3


class Likeness:
    """Each measure takes a course at these increasing times."""

    def __init__(self, rhythm: Rhythm, time: Floats) -> None:
        self.levels = np.interp(time, rhythm.times, rhythm.levels)
        self.swings = rhythm.swings(time[-1])
        self._travel = _travel(self.levels)
        shares = (time - time[0]) / np.ptp(time)
        # The later part, less its trend, tells an oscillation from a fitting transient.
        self._late = len(time) // 3
        self._trends = np.linalg.qr(np.vander(shares[self._late :], 3))[0]
        shifts, drifts = (grid.reshape(-1, 1) for grid in np.meshgrid(_SHIFTS, _DRIFTS))
        period = 2 * np.diff(rhythm.turns).mean()
        warped = np.interp(time + period * (shifts + drifts * shares), rhythm.times, rhythm.levels)
        self._patterns = np.array([self._features(levels) for levels in warped])
        self._costs = _WARP_COST * (shifts**2 + (shifts + drifts) ** 2).ravel() / 2

    def gap(self, course: Floats) -> float:
        """How far the number of swings is from the readings'.

        Too many never count for more than half of those: a fast oscillation is easier to slow down
        than one is to make, and bursts have swings that the readings do not resolve.
        """
        excess = count_swings(course) - self.swings
        return -excess if excess < 0 else excess / (1 + 2 * excess / self.swings)

    def crowding(self, course: Floats) -> float:
        """0 if the movement is spread over time as in the readings; 0.5 if all is at one end."""
        return 1.0 if _is_flat(course) else float(np.abs(_travel(course) - self._travel).mean())

    def correlation(self, course: Floats) -> float:
        """With the readings, which may be shifted and stretched in time at a cost. At most 1."""
        if _is_flat(course):
            return 0.0
        return float((self._patterns @ self._features(course) / 2 - self._costs).max())

    def _features(self, course: Floats) -> Floats:
        whole = course - course.mean()
        whole /= np.linalg.norm(whole) or 1.0
        late = whole[self._late :] - self._trends @ (whole[self._late :] @ self._trends)
        return np.concatenate([whole, late / np.sqrt(late @ late + _FAINT)])


def _is_flat(course: Floats) -> bool:
    return bool(np.ptp(course) <= _FLAT * np.abs(course).max())


def _travel(course: Floats) -> Floats:
    """The share of all its rises and falls that a course has made by each time."""
    travelled = np.cumsum(np.abs(np.diff(course)))
    return travelled / (travelled[-1] or 1.0)
