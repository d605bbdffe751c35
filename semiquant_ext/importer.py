"""The hook for pyPESTO's users: this importer in place of theirs, and the script runs unchanged."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import pypesto
import pypesto.petab
from pypesto.petab.objective_creator import ObjectiveCreator

from semiquant_ext.errors import InputError, suggest
from semiquant_ext.mappings.base import Mapping
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.problem import build_objective, build_problem
from semiquant_ext.registry import MAPPINGS
from semiquant_ext.simulation.protocol import Simulator
from semiquant_ext.tables.layout import lay_out
from semiquant_ext.tables.read import read_study
from semiquant_ext.tables.settings import read_settings
from semiquant_ext.tables.sources import load_files
from semiquant_ext.tables.study import Study

_SPLINE_OPTIONS = pypesto.C.SPLINE_APPROXIMATION_OPTIONS
# Options of pyPESTO's own objective that change no value here.
_WITHOUT_EFFECT = (
    *("model", "solver", "force_compile", "verbose", "max_sensi_order"),
    *("guess_steadystate", "fim_for_hess", "amici_reporting"),
)


def _spline_of(inner_options: dict[str, Any]) -> Mapping | None:
    """The paper's spline, as soon as one of its options is set."""
    known = [*_SPLINE_OPTIONS, *pypesto.C.ORDINAL_OPTIONS]
    if unknown := [key for key in inner_options if key not in known]:
        raise InputError(*(f"Unknown inner option {k!r}. {suggest(k, known)}" for k in unknown))
    settings = {key: value for key, value in inner_options.items() if key in _SPLINE_OPTIONS}
    if not settings:
        return None
    return MAPPINGS.create({"type": "pypesto_spline", **settings}, "inner_options")


class Creator(ObjectiveCreator):
    def __init__(self, study: Study, hierarchical: bool, inner_options: dict[str, Any]) -> None:
        self._study, self._hierarchical, self._inner_options = study, hierarchical, inner_options

    def create_model(self, force_compile: bool = False, verbose: bool = True) -> Simulator:
        """Compile now. The cache is keyed by content, so there is never a need to force it."""
        simulator = self.create_objective().evaluator.simulator
        simulator.prepare()
        return simulator

    def create_objective(
        self, inner_options: dict[str, Any] | None = None, n_threads: int = 1, **options: Any
    ) -> Objective:
        if unknown := [key for key in options if key not in _WITHOUT_EFFECT]:
            valid = ["inner_options", "n_threads", *_WITHOUT_EFFECT]
            raise InputError(*(f"Unknown option {k!r}. {suggest(k, valid)}" for k in unknown))
        spline = _spline_of(self._inner_options if inner_options is None else inner_options)
        layout = lay_out(self._study, read_settings(self._study, default_mapping=spline))
        objective = build_objective(layout, self._hierarchical)
        objective.evaluator = objective.evaluator.changed(threads=n_threads)
        return objective


class PetabImporter(pypesto.petab.PetabImporter):
    """Takes the arguments of ``pypesto.petab.PetabImporter``.

    Compiled models go to the per-user cache: ``output_folder`` and ``model_name`` have no effect.
    The problem is always checked.
    """

    def __init__(
        self,
        petab_problem: Any,
        output_folder: str | PathLike[str] | None = None,
        model_name: str | None = None,
        validate_petab: bool = True,
        validate_petab_hierarchical: bool = True,
        hierarchical: bool = False,
        inner_options: dict[str, Any] | None = None,
        simulator_type: str = "amici",
        parameter_scales: dict[str, str] | None = None,
    ) -> None:
        self.petab_problem = petab_problem
        self.output_folder, self.model_name = output_folder, model_name
        self.inner_options = dict(inner_options or {})
        self.simulator_type, self.simulator = simulator_type, None
        self.parameter_scales = dict(parameter_scales or {})
        self._hierarchical = hierarchical
        self.validate_inner_options()

    @classmethod
    def from_yaml(
        cls, yaml_config: str | PathLike[str], *arguments: Any, **options: Any
    ) -> "PetabImporter":
        """Takes the constructor's options, ``hierarchical`` too."""
        import petab.v1
        import petab.v2

        version = petab.v1 if load_files(yaml_config).version == 1 else petab.v2
        return cls(version.Problem.from_yaml(str(yaml_config)), *arguments, **options)

    def validate_inner_options(self) -> None:
        _spline_of(self.inner_options)

    def _study(self) -> Study:
        # Read when it is needed: scripts edit the tables of a problem after handing it over.
        files = load_files(self.petab_problem)
        if self.parameter_scales:
            table = files.frame("parameters")
            ids = list(table["parameterId"])
            if unknown := [key for key in self.parameter_scales if key not in ids]:
                raise InputError(
                    *(f"parameter_scales: no parameter {k!r}. {suggest(k, ids)}" for k in unknown)
                )
            scales = table["parameterId"].map(self.parameter_scales)
            table = table.assign(parameterScale=scales.fillna(table.get("parameterScale", "lin")))
            files = files.with_table("parameters", table)
        return read_study(files)

    def create_objective_creator(
        self, simulator_type: str = "amici", simulator: Any = None
    ) -> Creator:
        if simulator_type != "amici" or simulator is not None:
            raise InputError(
                f"simulator_type {simulator_type!r} is pyPESTO's own. Here a simulator is chosen "
                "in the YAML file, under 'extensions: semiquant_ext: simulator'."
            )
        return Creator(self._study(), self._hierarchical, self.inner_options)

    def create_problem(
        self,
        objective: Objective | None = None,
        x_guesses: Iterable[float] | None = None,
        problem_kwargs: dict[str, Any] | None = None,
        startpoint_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> pypesto.Problem:
        if objective is None:
            creator = self.create_objective_creator(
                options.pop("simulator_type", self.simulator_type)
            )
            self.objective_constructor = creator
            objective = creator.create_objective(**options)
        elif not isinstance(objective, Objective):
            raise InputError("create_problem takes an objective that this importer has made.")
        # Compile here, or every worker of an engine would wait for it in its first start.
        objective.evaluator.simulator.prepare()
        arguments = {"x_guesses": x_guesses, **(problem_kwargs or {})}
        return build_problem(objective, startpoint_kwargs, **arguments)
