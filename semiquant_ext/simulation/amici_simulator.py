"""The simulator for SBML models, through AMICI."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import sympy

from semiquant_ext.arrays import Floats
from semiquant_ext.errors import InputError, suggest
from semiquant_ext.simulation.model import Model, Recipe, load
from semiquant_ext.simulation.protocol import Derivatives, Request, Simulation
from semiquant_ext.simulation.stages import plan
from semiquant_ext.tables.study import Study

if TYPE_CHECKING:
    from semiquant_ext.simulation.runner import Outcome, Runner

LINEAR_SOLVERS = ("auto", "dense", "KLU")
MOST_DENSE_STATES = 10

# libSBML, SymPy's caches and AMICI's importer are not made for threads.
_preparing = threading.RLock()


class AmiciSimulator:
    """Cheap to make, copy and pickle: the compiled model is loaded at the first use."""

    def __init__(
        self, study: Study, outputs: Sequence[sympy.Expr], *, linear_solver: str = "auto"
    ) -> None:
        if linear_solver not in LINEAR_SOLVERS:
            raise InputError(
                f"Unknown linear_solver {linear_solver!r}. {suggest(linear_solver, LINEAR_SOLVERS)}"
            )
        changes = [c for e in study.experiments for p in e.periods for c in p.changes.items()]
        self._recipe = Recipe(
            sbml=study.files.sbml,
            version=study.files.version,
            outputs=tuple(outputs),
            parameters=tuple(parameter.id for parameter in study.parameters),
            targets=frozenset(name for name, _ in changes),
            formula_targets=frozenset(name for name, value in changes if value.free_symbols),
            restarts=any(len(experiment.periods) > 1 for experiment in study.experiments),
        )
        self._experiments = study.experiments
        self._logarithmic = [parameter.scale != "lin" for parameter in study.parameters]
        self._linear_solver = linear_solver
        self._local = _Local()

    def prepare(self) -> None:
        """Compile the model, unless the cache has it, and load it."""
        self._model()

    def simulate(
        self, request: Request, parameters: Floats, derivatives: Derivatives = "none"
    ) -> Simulation:
        model = self._model()
        table = np.ones(len(model.slots))
        table[: len(model.table)] = parameters
        # AMICI's adjoint can be wrong across events and other switches.
        if derivatives == "adjoint" and not model.amici.ne:
            return _Adjoint(self, request, table)
        mode: Derivatives = "none" if derivatives == "none" else "forward"
        return _Forward(self._runner(request).run(table, mode), len(request.free), mode)

    def _model(self) -> Model:
        if self._local.model is None:
            with _preparing:
                self._local.model = load(self._recipe)
        return self._local.model

    def _runner(self, request: Request) -> "Runner":
        if (runner := self._local.runners.get(request)) is None:
            from semiquant_ext.simulation.runner import Runner

            model, linear_solver = self._model(), self._linear_solver
            if linear_solver == "auto":
                linear_solver = "dense" if len(model.states) <= MOST_DENSE_STATES else "KLU"
            with _preparing:
                stages = plan(model, self._experiments, self._logarithmic, request)
            runner = self._local.runners[request] = Runner(stages, request, linear_solver)
        return runner


class _Local(threading.local):
    """A simulator's AMICI objects. Each thread has its own, and a copy starts with none."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self.runners: WeakKeyDictionary[Request, Runner] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Local, ()


class _Forward:
    """Keeps the Jacobian in blocks, one for each stage, until the whole is asked for."""

    def __init__(self, outcome: "Outcome", n_free: int, mode: Derivatives) -> None:
        self.values = outcome.values
        self._outcome, self._n_free, self._mode = outcome, n_free, mode

    def pull_back(self, weights: Floats) -> Floats:
        self._require_derivatives()
        gradient = np.zeros(self._n_free)
        for stage, block in self._outcome.blocks:
            gradient[stage.free] += weights[stage.probes] @ block
        for stage, part in self._outcome.gradients:
            gradient[stage.free] += part
        return gradient

    def jacobian(self) -> Floats:
        self._require_derivatives()
        jacobian = np.zeros((len(self.values), self._n_free))
        for stage, block in self._outcome.blocks:
            jacobian[stage.probes[:, None], stage.free] = block
        return jacobian

    def _require_derivatives(self) -> None:
        if self._mode == "none":
            raise ValueError("This simulation was run without derivatives.")


class _Adjoint:
    """Has values only, and integrates forward and back for each ``pull_back``."""

    def __init__(self, simulator: AmiciSimulator, request: Request, table: Floats) -> None:
        self._simulator, self._request, self._table = simulator, request, table
        self.values = simulator._runner(request).run(table, "none").values

    def pull_back(self, weights: Floats) -> Floats:
        size = np.abs(weights).max(initial=0) or 1.0
        outcome = self._simulator._runner(self._request).run(self._table, "adjoint", weights / size)
        return size * _Forward(outcome, len(self._request.free), "adjoint").pull_back(weights / size)

    def jacobian(self) -> Floats:
        raise ValueError("A Jacobian needs forward derivatives.")
