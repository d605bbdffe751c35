"""The priors of the parameter table, as each PEtab version defines them."""

import math
from collections.abc import Sequence

from semiquant_ext.errors import InputError
from semiquant_ext.tables.scales import LOG_BASES
from semiquant_ext.tables.study import Distribution, Parameter
from semiquant_ext.terms.priors import Prior, Priors


def as_prior(distribution: Distribution, parameter: Parameter) -> Prior:
    base = LOG_BASES[parameter.scale] if distribution.on_scale else None
    return Prior(distribution.name, distribution.arguments, base)


def prior_term(parameters: Sequence[Parameter], version: int) -> Priors | None:
    """In v1 a prior counts as it stands, as in pyPESTO. In v2 it is truncated at the bounds, and
    an estimated parameter without one is uniform between them."""
    if not any(parameter.prior for parameter in parameters):
        return None
    priors, constant = {}, 0.0
    for slot, parameter in enumerate(parameters):
        bounds = (parameter.lower, parameter.upper)
        if parameter.prior is None:
            if version == 2 and parameter.estimate and math.isfinite(bounds[1] - bounds[0]):
                constant += math.log(bounds[1] - bounds[0])
            continue
        prior = as_prior(parameter.prior, parameter)
        if not prior.is_flat(*bounds):
            priors[slot] = prior
        elif parameter.prior.on_scale:
            # v1's default, written out: it means that there is no prior.
            continue
        constant += prior.constant()
        if version == 2:
            if not (mass := prior.mass(*bounds)):
                raise InputError(
                    f"{parameter.origin}: the prior of {parameter.id} gives no weight to values "
                    "between its bounds. Change the prior or the bounds."
                )
            constant += math.log(mass)
    return Priors(priors, constant) if priors or constant else None
