"""The simulator for SBML models with networks in them, through JAX and diffrax."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import sympy

from semiquant_ext.arrays import Floats, groups_of
from semiquant_ext.errors import InputError
from semiquant_ext.options import choice
from semiquant_ext.simulation.protocol import Derivatives, Request, Simulation, SimulationError
from semiquant_ext.simulation.sizes import Pilot, Sizes
from semiquant_ext.tables.hybrid.joining import stand_ins
from semiquant_ext.tables.hybrid.networks import VALUE
from semiquant_ext.tables.study import Experiment, Study
from semiquant_ext.ude.system import System

if TYPE_CHECKING:
    from semiquant_ext.ude.experiments import Plan, Task

SOLVERS = ("auto", "explicit", "implicit")
# A network passes the largest state's errors on to the others. So absolute tolerances are multiples
# of at least this share of it, and no lower than its rounding error.
_LEAST_SCALE, _LEAST_ATOL = 1e-3, 1e-10
# Trajectories, for the legs of a pre-equilibration that all experiments share.
_SPARE_MEMORY = 16


class JaxSimulator:
    """After the outputs and the states, probes may ask for the networks' inputs and their terms.

    Those have no derivatives. JAX is imported at the first simulation, so that a process which only
    hands out starts can still fork.

    Parameters
    ----------
    solver
        ``"auto"`` turns from the explicit solver to the implicit one where a course is stiff.
    formulas
        Take the networks' place, by the id of each output. The model's own terms take the rest.
    """

    def __init__(
        self,
        study: Study,
        outputs: Sequence[sympy.Expr],
        solver: str = "auto",
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        if missing := [name for name in ("jax", "diffrax", "optax") if find_spec(name) is None]:
            raise InputError(
                f"Hybrid models need {missing[0]}, which is not installed. In your clone of "
                'semiquant_ext, run: pip install ".[hybrid]"'
            )
        self._arguments = study, outputs, solver, formulas
        self._solver = choice("solver", solver, SOLVERS)
        self.system = System(
            study, outputs, None if formulas is None else stand_ins(study, formulas)
        )
        self._experiments, self._pilot = study.experiments, Pilot(study)
        self._memory = _Memory(len(study.experiments))

    def prepare(self) -> None:
        """Each function is compiled at its first call, in the process that makes it."""

    def parameter_ids(self) -> set[str]:
        """Those on which a simulation depends. A network leaves others without a use."""
        return self.system.reached(self._arguments[0])

    def state_ids(self) -> tuple[str, ...]:
        return self.system.states

    def state_scale(self) -> float:
        return _scale(self._sizes)

    def obstacle(self, experiment: int) -> str | None:
        return "The JAX simulator cannot start from a given state."

    def prefers_adjoint(self, request: Request) -> bool:
        return True

    def simulate(
        self, request: Request, parameters: Floats, derivatives: Derivatives = "none"
    ) -> Simulation:
        parameters, shape = parameters.copy(), (len(request.time), len(request.free))
        jacobian = np.zeros(shape) if derivatives == "forward" else None
        values = self._answer(request, parameters, jacobian)
        return _Answer(values, jacobian, partial(self._pull_back, request, parameters))

    def _pull_back(self, request: Request, parameters: Floats, weights: Floats) -> Floats:
        gradient = np.zeros((1, len(request.free)))
        self._answer(request, parameters, gradient, weights)
        return gradient[0]

    def _answer(
        self,
        request: Request,
        parameters: Floats,
        jacobian: Floats | None,
        weights: Floats | None = None,
    ) -> Floats:
        if (plans := self._memory.plans.get(request)) is None:
            plans = self._memory.plans[request] = self._plan(self._experiments, request)
        task = self._task(request, parameters, self._sizes)
        _run(replace(task, jacobian=jacobian, weights=weights), plans)
        return task.values

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxSimulator, self._arguments

    def __deepcopy__(self, memo: Any) -> "JaxSimulator":
        # Nothing but its memory changes, and pyPESTO copies objectives often.
        return self

    @cached_property
    def _sizes(self) -> Sizes:
        def simulate(
            experiments: Sequence[Experiment], request: Request, parameters: Floats, sizes: Sizes
        ) -> Floats:
            task = self._task(request, parameters, sizes)
            _run(task, self._plan(experiments, request))
            return task.values

        (study, outputs, _, formulas), sizes = (
            self._arguments,
            self._pilot.measure(self.system, simulate),
        )
        if not study.hybrid or formulas is not None:
            return sizes
        if sizes.states.any() and not study.hybrid.targets(VALUE):
            return sizes
        # Networks that are not yet sized say nothing about the states that they drive.
        return JaxSimulator(study, outputs, self._solver, study.hybrid.own_dynamics)._sizes

    def _plan(self, experiments: Sequence[Experiment], request: Request) -> "list[Plan]":
        from semiquant_ext.ude.experiments import Plan

        return [
            Plan(self.system, experiments[request.experiment[probes[0]]], request, probes)
            for probes in groups_of(request.experiment)
        ]

    def _task(self, request: Request, parameters: Floats, sizes: Sizes) -> "Task":
        from semiquant_ext.ude.experiments import Task
        from semiquant_ext.ude.kernels import kernels_of

        accuracy, kernels = request.accuracy, kernels_of(self.system.code)
        atol = max(accuracy.atol, _LEAST_ATOL) * _scale(sizes) if accuracy.scaled else accuracy.atol
        return Task(
            self.system,
            kernels,
            partial(self._memory.trajectory, kernels, self._solver, accuracy.max_steps),
            parameters,
            request.free,
            np.array([accuracy.rtol, atol]),
            sizes.duration,
            np.empty(len(request.time)),
        )


def _scale(sizes: Sizes) -> float:
    return max(sizes.scale, _LEAST_SCALE * sizes.largest)


def _run(task: "Task", plans: "list[Plan]") -> None:
    from semiquant_ext.ude.experiments import Run

    with np.errstate(all="ignore"):
        for plan in plans:
            Run(task, plan).complete()
    if not np.isfinite(task.values).all():
        raise SimulationError("an output is not finite")


@dataclass(frozen=True, eq=False)
class _Answer:
    values: Floats
    _jacobian: Floats | None
    _adjoint: Callable[[Floats], Floats]

    def pull_back(self, weights: Floats) -> Floats:
        return self._adjoint(weights) if self._jacobian is None else weights @ self._jacobian

    def jacobian(self) -> Floats:
        if self._jacobian is None:
            raise ValueError("A Jacobian needs forward derivatives.")
        return self._jacobian


class _Memory:
    """The plans, and the latest trajectories: derivatives follow a value at the same point."""

    def __init__(self, n_experiments: int) -> None:
        self.plans: WeakKeyDictionary[Request, list[Plan]] = WeakKeyDictionary()
        self._n_experiments, self._latest = n_experiments, dict[tuple, Any]()

    def trajectory(
        self,
        kernels: Any,
        solver: str,
        max_steps: int,
        setting: Any,
        start: tuple[float, Floats],
        stops: Floats,
        implicit: bool,
    ) -> Any:
        from semiquant_ext.ude.trajectory import Trajectory

        solver = "implicit" if implicit else solver
        key = (solver, max_steps, start[0], *(a.tobytes() for a in (start[1], stops, *setting)))
        found = self._latest.pop(key, None)
        self._latest[key] = found or Trajectory(kernels, setting, start, stops, solver, max_steps)
        if len(self._latest) > 2 * self._n_experiments + _SPARE_MEMORY:
            del self._latest[next(iter(self._latest))]
        return self._latest[key]
