"""What the objective asks of a simulator."""

from dataclasses import dataclass
from typing import Literal, Protocol

from semiquant_ext.arrays import Floats, Ints

Derivatives = Literal["none", "forward", "adjoint"]


@dataclass(frozen=True)
class Accuracy:
    """Integration tolerances, and the most steps that one experiment may take."""

    rtol: float = 1e-8
    atol: float = 1e-16
    sensitivity_rtol: float = 1e-8
    sensitivity_atol: float = 1e-16
    max_steps: int = 100_000


@dataclass(frozen=True, eq=False)
class Request:
    """The numbers wanted from a simulator. Probe i is one output at one time of one experiment.

    A request is made once and used at many parameter values. It hashes by identity, so that a
    simulator can keep whatever it has prepared for it in a ``WeakKeyDictionary``.
    """

    experiment: Ints
    time: Floats
    """``inf`` asks for the steady state. Probes come in any order, and may repeat."""
    output: Ints
    free: Ints
    """The parameters to differentiate by, as positions in the parameter table."""
    accuracy: Accuracy = Accuracy()
    threads: int = 1


class SimulationError(Exception):
    """The model cannot be simulated at these parameters. The objective scores the point ``inf``."""


class Simulation(Protocol):
    """A simulator's answer. Derivatives are by the request's free parameters, on linear scale."""

    @property
    def values(self) -> Floats:
        """One finite number per probe."""

    def pull_back(self, weights: Floats) -> Floats:
        """``weights @ jacobian``. Needs forward or adjoint derivatives.

        An adjoint is integrated here, so this can raise ``SimulationError`` too.
        """

    def jacobian(self) -> Floats:
        """Shape (probes, free parameters). Needs forward derivatives."""


class Simulator(Protocol):
    """Built as ``cls(study, outputs, **settings)``, where outputs are formulas of model ids.

    It must pickle, and its answers may depend on nothing but the arguments of ``simulate``.
    """

    def prepare(self) -> None:
        """Do the slow work that ``simulate`` would do on its first call, such as compiling."""

    def simulate(
        self, request: Request, parameters: Floats, derivatives: Derivatives = "none"
    ) -> Simulation:
        """Simulate at the whole parameter table's values, on linear scale.

        Raises ``SimulationError`` if a value cannot be computed or is not finite.
        """
