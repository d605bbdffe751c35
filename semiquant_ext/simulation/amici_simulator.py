"""The simulator for SBML models, through AMICI."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import sympy

from semiquant_ext.arrays import Floats
from semiquant_ext.simulation.cutting import obstacle
from semiquant_ext.simulation.model import Model, load
from semiquant_ext.simulation.periods import Recipe
from semiquant_ext.simulation.planning import plan
from semiquant_ext.simulation.protocol import Derivatives, Request, Simulation
from semiquant_ext.simulation.sbml import read_equations
from semiquant_ext.simulation.sizes import Pilot, Sizes
from semiquant_ext.simulation.solvers import Solvers
from semiquant_ext.tables.study import Experiment, Study

if TYPE_CHECKING:
    from semiquant_ext.simulation.runner import Outcome, Runner

ADJOINT_COLUMNS = 15
"""About as many forward sensitivities as take the time of one adjoint."""

# libSBML, SymPy's caches and AMICI's importer are not made for threads.
_preparing = threading.RLock()


class AmiciSimulator:
    """Cheap to make, copy and pickle: the compiled model is loaded at the first use."""

    def __init__(self, study: Study, outputs: Sequence[sympy.Expr]) -> None:
        self._recipe = Recipe.of(study, outputs)
        self._experiments, self._parameters = study.experiments, study.parameters
        self._pilot = Pilot(study)
        self._local = _Local()

    def prepare(self) -> None:
        """Compile the model, unless the cache has it, load it and measure its states."""
        self.state_scale()

    def state_ids(self) -> tuple[str, ...]:
        return tuple(self._model().states)

    def state_scale(self) -> float:
        return self._sizes.scale

    def obstacle(self, experiment: int) -> str | None:
        with _preparing:
            equations = read_equations(self._recipe.sbml)
            return obstacle(equations, self._recipe.version, self._experiments[experiment])

    def prefers_adjoint(self, request: Request) -> bool:
        """Whether a gradient alone comes sooner from an adjoint than from forward derivatives."""
        stages = self._runner(request).stages
        # An adjoint costs the same for any number of columns, but restarts at each time.
        return sum(len(s.plist) - ADJOINT_COLUMNS - len(s.times) / 2 for s in stages) > 0

    def simulate(
        self, request: Request, parameters: Floats, derivatives: Derivatives = "none"
    ) -> Simulation:
        runner = self._runner(request)
        # AMICI's adjoint can be wrong across events and other switches.
        if derivatives == "adjoint" and not self._model().amici.ne:
            return _Adjoint(self, request, parameters.copy())
        mode: Derivatives = "none" if derivatives == "none" else "forward"
        return _Forward(runner.run(parameters, mode), len(request.free), mode)

    def _model(self) -> Model:
        if self._local.model is None:
            with _preparing:
                self._local.model = load(self._recipe)
        return self._local.model

    @cached_property
    def _sizes(self) -> Sizes:
        def simulate(
            experiments: Sequence[Experiment], request: Request, parameters: Floats, sizes: Sizes
        ) -> Floats:
            return self._new_runner(experiments, request, sizes).run(parameters, "none").values

        return self._pilot.measure(self._model(), simulate)

    def _runner(self, request: Request) -> "Runner":
        if (runner := self._local.runners.get(request)) is None:
            runner = self._new_runner(self._experiments, request, self._sizes)
            self._local.runners[request] = runner
        return runner

    def _new_runner(
        self, experiments: Sequence[Experiment], request: Request, sizes: Sizes
    ) -> "Runner":
        from semiquant_ext.simulation.runner import Runner

        model = self._model()
        with _preparing:
            stages = plan(model, experiments, sizes.least_units(self._parameters), request)
        # A runner that held its request would keep it alive in the weak dictionary.
        solvers = Solvers(model, request.accuracy, sizes)
        return Runner(stages, solvers, len(request.time), request.threads)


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

    def __init__(self, simulator: AmiciSimulator, request: Request, parameters: Floats) -> None:
        self._simulator, self._request, self._parameters = simulator, request, parameters
        self.values = simulator._runner(request).run(parameters, "none").values

    def pull_back(self, weights: Floats) -> Floats:
        # The backward tolerances are for weighted outputs of size one.
        size = np.abs(weights * self.values).max(initial=0) or np.abs(weights).max(initial=0) or 1
        weights = weights / size
        outcome = self._simulator._runner(self._request).run(self._parameters, "adjoint", weights)
        return size * _Forward(outcome, len(self._request.free), "adjoint").pull_back(weights)

    def jacobian(self) -> Floats:
        raise ValueError("A Jacobian needs forward derivatives.")
