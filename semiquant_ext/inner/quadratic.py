"""A step that lowers a quadratic model within bounds, for many independent groups at once."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from semiquant_ext.arrays import Bools, Floats, Ints, scatter

Matrix: TypeAlias = Floats | sparse.csr_array

# Relative to a unit diagonal. The ridge gives a direction that no reading sees a step of 0, and
# the clamp holds a variable still without changing the matrix's shape.
_RIDGE, _CLAMP = 1e-11, 1e30


def bounded_step(
    matrix: Matrix, gradient: Floats, lowest: Floats, highest: Floats, group: Ints
) -> tuple[Floats, Bools]:
    """The step, and the variables of the groups whose model is not convex, which get none.

    Each group walks towards its model's minimum. A variable that meets a bound stays there, and the
    others go on. The next call frees it if the gradient then points inwards. Where it gains more,
    all that would cross a bound stop at once: one by one, a group of many gels takes as many
    factorisations.
    """

    def model(step: Floats) -> Floats:
        """Its value for each variable's group."""
        return scatter(group, step * (gradient + matrix @ step / 2), len(group))[group]

    diagonal = np.abs(matrix.diagonal())
    units = 1 / np.sqrt(np.where(diagonal > 1e-290, diagonal, np.inf))
    held = np.where(gradient > 0, lowest >= 0, highest <= 0) | (units == 0)
    step, concave = np.zeros(len(gradient)), np.zeros(len(gradient), dtype=bool)
    scaled, slope = matrix * units[:, None] * units, gradient
    while not held.all():
        solve, failed = _factorise(scaled, np.where(held, _CLAMP, _RIDGE))
        if len(failed):
            concave |= np.isin(group, group[failed])
            held |= concave
            continue
        move = np.where(held, 0.0, -units * solve(np.where(held, 0.0, units * slope)))
        bound = np.where(move < 0, lowest, highest)
        room = np.where(move == 0, np.inf, np.maximum((bound - step) / move, 0.0))
        if not (room < 1).any():
            step += move
            break
        length = np.ones(len(group))
        np.minimum.at(length, group, room)
        length = length[group]
        blocked = (room <= length) & (room < 1)
        walked = np.where(blocked, bound, step + length * move)
        clipped = np.where(room < 1, bound, step + move)
        jumps = model(clipped) < model(walked)
        step = np.where(jumps, clipped, walked)
        held |= np.where(jumps, room < 1, blocked) | (length == 1)
        slope = gradient + matrix @ step
    return np.where(concave, 0.0, step), concave


def _factorise(matrix: Matrix, extra: Floats) -> tuple[Callable[[Floats], Floats], Ints]:
    """A solver for ``matrix + diag(extra)``, and variables at which that is not positive."""
    if isinstance(matrix, np.ndarray):
        factor, pivot = lapack.dpotrf(matrix + np.diag(extra), overwrite_a=True, clean=False)
        return lambda right: lapack.dpotrs(factor, right)[0], np.arange(pivot)[-1:]
    # Without pivoting, the signs of U's diagonal are those of the eigenvalues.
    factors = splu(
        sparse.csc_array(matrix + sparse.diags_array(extra)),
        permc_spec="NATURAL",
        diag_pivot_thresh=0.0,
        options={"SymmetricMode": True},
    )
    return factors.solve, np.flatnonzero(factors.U.diagonal()[factors.perm_c] <= 0)
