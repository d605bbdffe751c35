"""Conditions that were not measured, as further experiments of a study."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sympy

from semiquant_ext.errors import InputError, suggest
from semiquant_ext.options import real_number
from semiquant_ext.tables.consistency import check_targets
from semiquant_ext.tables.faults import Faults
from semiquant_ext.tables.layout import Layout
from semiquant_ext.tables.sbml import read_model_ids
from semiquant_ext.tables.study import Experiment, Study

DEFAULT = "default"


def experiment_ids(study: Study) -> list[str]:
    return [experiment.id or DEFAULT for experiment in study.experiments]


def base_experiment(study: Study, like: str | None) -> int:
    ids = experiment_ids(study)
    if like is not None and like not in ids:
        raise InputError(f"There is no experiment {like!r}. {suggest(str(like), ids)}")
    return 0 if like is None else ids.index(like)


def new_experiments(study: Study, conditions: Any, base: int) -> tuple[Experiment, ...]:
    """Each is the base experiment with other values, after any pre-equilibration."""
    if not isinstance(conditions, Mapping) or not all(
        isinstance(changes, Mapping) for changes in conditions.values()
    ):
        raise InputError(
            f"conditions: expected values by name, as in {{'high': {{'dose': 5}}}}, "
            f"found {conditions!r}."
        )
    faults, experiments = Faults(), []
    targets = {str(t): f"condition {name}" for name, changes in conditions.items() for t in changes}
    check_targets(
        study, read_model_ids(study.files.sbml, study.files.model_origin), targets, faults
    )
    faults.raise_any()
    for name, changes in conditions.items():
        if name in experiment_ids(study):
            raise InputError(f"The experiment {name!r} exists. Give the new one another name.")
        periods = list(study.experiments[base].periods)
        timed = [i for i, period in enumerate(periods) if math.isfinite(period.start)]
        for target, value in changes.items():
            number = sympy.Float(real_number(f"{name}: {target}", value))
            for i in [i for i in timed if target in periods[i].changes] or timed[:1]:
                periods[i] = replace(periods[i], changes=periods[i].changes | {target: number})
        experiments.append(Experiment(str(name), tuple(periods)))
    return tuple(experiments)


def values_in_formulas(layout: Layout, name: str, changes: Mapping[str, Any]) -> dict[int, float]:
    """By slot: those of a new condition's values that the observables read past the simulator."""
    study = layout.study
    slots = {parameter.id: slot for slot, parameter in enumerate(study.parameters)}
    read = {t for t in changes if t in slots and slots[t] in layout.likelihood.signal.arguments}
    if idle := sorted(changes.keys() - read - study.model_ids - study.condition_targets):
        raise InputError(
            f"condition {name}: {idle[0]!r} has no effect on what is predicted. It is a "
            "placeholder, a noise parameter, or a scale that a mapping has replaced. Leave it out."
        )
    return {slots[target]: float(changes[target]) for target in read}
