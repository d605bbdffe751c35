"""Which solver integrates a stage, and at which tolerances."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from semiquant_ext.simulation.model import Model
from semiquant_ext.simulation.protocol import Accuracy, Derivatives
from semiquant_ext.simulation.sizes import Sizes
from semiquant_ext.simulation.stages import Stage

MOST_TRAILING_STATES = 100
"""Trailing sensitivities factorise a dense matrix; above this, CVODES' sparse ones are faster."""
LEAST_BACKWARD_ATOL = 1e-12
STEADY_FACTOR = 100.0
"""A rate of change is noisier than a state, so its tolerance is this much wider, as in AMICI."""
MOST_STEADY_DRIFT = 1e-5
"""However rough the accuracy, a slow transient must not pass for a steady state."""


class Method(NamedTuple):
    derivatives: Derivatives
    with_states: bool
    trailing: bool
    """The solver of ``native/trailing_solver.h``, rather than AMICI's own."""
    smooth: bool
    """Fit for ``native/smooth_run.h``."""


@dataclass(frozen=True)
class Solvers:
    model: Model
    accuracy: Accuracy
    sizes: Sizes
    trailing: bool

    def method(self, stage: Stage, mode: Derivatives) -> Method:
        model, steady = self.model, math.isinf(stage.times[-1])
        derivatives = mode if stage.plist else "none"
        # An adjoint gives no sensitivities of states, and that of a steady state need not
        # converge where the model conserves a quantity.
        if derivatives == "adjoint" and (stage.with_states or steady):
            derivatives = "forward"
        trailing = (
            self.trailing
            and bool(model.states)
            and not model.equations.algebraic
            and derivatives != "adjoint"
            and (derivatives == "none" or len(model.states) <= MOST_TRAILING_STATES)
            # On its way to a steady state, AMICI steps past an event and then looks back.
            and not (steady and model.switches)
        )
        smooth = trailing and not steady and not model.switches
        return Method(derivatives, stage.with_states, trailing, smooth)

    def make(self, method: Method) -> Any:
        from amici._installation import amici as bindings

        model, accuracy = self.model, self.accuracy
        # Stopping at each measured time keeps CVODES from stepping over a pulse in an input.
        stops = model.switches or model.uses_time
        native = model.amici.module
        solver = native.trailing_solver(stops) if method.trailing else model.amici.create_solver()
        scale = self.sizes.scale if accuracy.scaled else 1.0
        solver.set_relative_tolerance(accuracy.rtol)
        solver.set_absolute_tolerance(accuracy.atol * scale)
        solver.set_max_steps(accuracy.max_steps)
        solver.set_sensitivity_method(getattr(bindings.SensitivityMethod, method.derivatives))
        if method.derivatives != "none":
            solver.set_sensitivity_order(bindings.SensitivityOrder.first)
            solver.set_relative_tolerance_fsa(accuracy.sensitivity_rtol)
            solver.set_absolute_tolerance_fsa(accuracy.sensitivity_atol * scale)
        self._set_steady_state_tolerances(solver, scale)
        reporting = "full" if method.with_states else "residuals"
        if method.derivatives == "adjoint":
            self._set_backward_tolerances(solver)
            reporting = "likelihood"
        solver.set_return_data_reporting_mode(getattr(bindings.RDataReporting, reporting))
        return solver

    def _set_steady_state_tolerances(self, solver: Any, scale: float) -> None:
        """AMICI bounds the change in one unit of time; these bound that in a whole experiment."""
        accuracy, duration = self.accuracy, self.sizes.duration
        drift = min(STEADY_FACTOR * accuracy.rtol, MOST_STEADY_DRIFT) / duration
        solver.set_relative_tolerance_steady_state(drift)
        solver.set_absolute_tolerance_steady_state(STEADY_FACTOR * accuracy.atol * scale / duration)
        solver.set_relative_tolerance_steady_state_sensi(drift)
        # A sensitivity that cancels to zero keeps the rounding noise of the fluxes.
        solver.set_absolute_tolerance_steady_state_sensi(drift * self.sizes.scale)

    def _set_backward_tolerances(self, solver: Any) -> None:
        """The weighted outputs are of size one, so the adjoint of a state is its inverse."""
        atol = max(self.accuracy.sensitivity_atol, LEAST_BACKWARD_ATOL)
        solver.set_relative_tolerance_b(self.accuracy.sensitivity_rtol)
        solver.set_absolute_tolerance_b(atol / self.sizes.states.max(initial=self.sizes.scale))
        solver.set_relative_tolerance_quadratures(self.accuracy.sensitivity_rtol)
        solver.set_absolute_tolerance_quadratures(atol)
