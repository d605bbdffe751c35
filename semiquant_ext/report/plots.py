"""Plots of a result. Each draws on ``ax``, or on a new figure, and returns the axes.

Readings are dots, and the fit is a line or a dash. An observable or mapping needs no name where
the problem has only one.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from pypesto import Result

from semiquant_ext.arrays import Floats, Ints
from semiquant_ext.errors import InputError
from semiquant_ext.options import whole_number
from semiquant_ext.report.best import BestFit, pick
from semiquant_ext.search.confidence import count_converged
from semiquant_ext.simulation.protocol import SimulationError
from semiquant_ext.ude.reading import TRUTH, HybridFit
from semiquant_ext.uncertainty.posterior import Posterior
from semiquant_ext.uncertainty.prediction import Prediction
from semiquant_ext.uncertainty.profiles import IDENTIFIABLE, Profiles
from semiquant_ext.uncertainty.scenarios import experiment_ids

__all__ = [
    "against_truth",
    "learned_term",
    "mapping",
    "marginal",
    "prediction",
    "profile",
    "residuals",
    "responses",
    "trajectories",
    "waterfall",
]

# Okabe and Ito's colours, which colour-blind readers tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_GREY = "#8a8f98"
_MOST_VECTOR_POINTS = 400  # beyond this, dots are stored as pixels, which bounds a file's size
_MOST_TICKS = 16
_LONGEST_LABEL = 42


def waterfall(result: Result, ax: Axes | None = None) -> Axes:
    """Each successful start's objective above the best, in order."""
    ax = _axes(ax, "Starts", "rank", "objective above the best")
    values = np.sort(np.array(result.optimize_result.fval, dtype=float))
    values = values[np.isfinite(values)]
    gaps, ranks = values - values[:1], np.arange(1, len(values) + 1)
    converged = count_converged(result)
    _dots(ax, ranks[:converged], gaps[:converged], COLOURS[0], label=f"converged ({converged})")
    _dots(ax, ranks[converged:], gaps[converged:], _GREY, label=f"worse ({len(gaps) - converged})")
    top = 2 * max(gaps.max(initial=0), 5)
    ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(-0.15, top)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    return ax


def trajectories(
    result: Result | BestFit,
    observable: str | None = None,
    experiments: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """An observable's time courses, in the units of its readings: by default, all of them."""
    fit = BestFit.of(result)
    observable, rows = pick(fit.observables, observable, "observable")
    courses = fit.by_experiment(rows[fit.in_course[rows]])
    if experiments is not None:
        courses = dict(pick(courses, name, "time course") for name in experiments)
    if not courses:
        raise InputError(f"{observable} has no time course. Plot its responses instead.")
    ax = _axes(ax, observable, "time", "reading")
    series = [(i, part) for i, rows in enumerate(courses.values()) for part in fit.series(rows)]
    curves = fit.courses([part for _, part in series])
    for index, rows in enumerate(courses.values()):
        _readings(ax, fit, fit.measurements.time[rows], rows, _colour(index))
        own = [curve for (owner, _), curve in zip(series, curves, strict=True) if owner == index]
        if lines := [np.c_[curve, [np.nan, np.nan]] for curve in own if len(curve[0]) > 1]:
            ax.plot(*np.hstack(lines), color=_colour(index), linewidth=1.4)
        if points := [curve for curve in own if len(curve[0]) == 1]:
            times, values = np.hstack(points)
            _dashes(ax, times, values, _colour(index))
    if len(fit.experiment_names) > 1:
        _legend(ax, courses)
    return ax


def responses(
    result: Result | BestFit, observable: str | None = None, ax: Axes | None = None
) -> Axes:
    """An observable's steady states and single time points, against the dose or the experiment."""
    fit = BestFit.of(result)
    observable, rows = pick(fit.observables, observable, "observable")
    if not len(rows := rows[fit.stands_alone[rows]]):
        raise InputError(f"{observable} has only time courses. Plot its trajectories instead.")
    dose = fit.dose(rows)
    ax = _axes(ax, observable, dose[0] if dose else "", "reading")
    if dose:
        x = dose[1]
        _spread_doses(ax, x)
    else:
        shown, position = np.unique(fit.measurements.experiment[rows], return_inverse=True)
        x = position.astype(float)
        ticks = range(0, len(shown), -(-len(shown) // _MOST_TICKS))
        names = [_plain(fit.experiment_names[shown[tick]], 20) for tick in ticks]
        ax.set_xticks(ticks, names, rotation=35, ha="right", rotation_mode="anchor", size="x-small")
        ax.set_xlim(-0.5, len(shown) - 0.5)
    times, when = np.unique(fit.measurements.time[rows], return_inverse=True)
    for index in range(min(len(times), len(COLOURS))):
        members = when % len(COLOURS) == index
        _readings(ax, fit, x[members], rows[members], _colour(index))
        points = np.unique([x[members], fit.explanation.mean[rows[members]]], axis=1)
        _dashes(ax, points[0], points[1], _colour(index))
        if dose and len(times) <= len(COLOURS) and np.diff(points[0]).all():
            ax.plot(*points, color=_colour(index), linewidth=0.8)
    if len(times) <= len(COLOURS):
        _legend(ax, [f"time {time:g}" if np.isfinite(time) else "steady state" for time in times])
    return ax


def residuals(
    result: Result | BestFit, observable: str | None = None, ax: Axes | None = None
) -> Axes:
    """Reading minus fit in noise scales: against time for time courses, else against the fit."""
    fit = BestFit.of(result)
    observable, rows = pick(fit.observables, observable, "observable")
    by_time = fit.in_course[rows].all()
    ax = _axes(ax, observable, "time" if by_time else "fitted reading", "residual / noise scale")
    x = fit.measurements.time if by_time else fit.explanation.mean
    ax.axhspan(-2, 2, color=_GREY, alpha=0.12, linewidth=0)
    ax.axhline(0, color=_GREY, linewidth=0.8)
    _dots(ax, x[rows], fit.residuals[rows], COLOURS[0])
    return ax


def mapping(
    result: Result | BestFit,
    name: str | None = None,
    ax: Axes | None = None,
    *,
    posterior: Posterior | None = None,
) -> Axes:
    """An estimated mapping, with its readings against the model's output, and any credible band."""
    fit = BestFit.of(result)
    name, rows = pick(fit.mapped, name, "mapping")
    ax = _axes(ax, name, "model output", "reading")
    fitted = fit.explanation.mappings[name]
    outputs = np.linspace(fitted.low, fitted.high, 200)
    _readings(ax, fit, fit.explanation.signal[rows], rows, _GREY)
    ax.plot(outputs, fitted(outputs), color=COLOURS[1], linewidth=1.8)
    if posterior is not None:
        band, (bottom, top) = (
            pick(_parts(posterior.bands, "observableId"), name, "band")[1],
            ax.get_ylim(),
        )
        for ends in ("lower", "upper"), ("shapeLower", "shapeUpper"):
            _band(ax, band[["modelOutput", *ends]], 1)
        # Where the outputs' size is open, so is the band, and it must not flatten the rest.
        margin = 0.25 * (top - bottom)
        ax.set_ylim(*np.clip(ax.get_ylim(), bottom - margin, top + margin))
    return ax


def profile(profiles: Profiles, parameter: str | None = None, ax: Axes | None = None) -> Axes:
    """A parameter's profile, its threshold and its interval."""
    parameter, points = pick(_parts(profiles.curves, "parameterId"), parameter, "profile")
    row, values = profiles.table.set_index("parameterId").loc[parameter], points["value"]
    ax = _axes(ax, parameter, row["verdict"], "objective above the best")
    _spread_values(ax, values.to_numpy())
    colour = COLOURS[0 if row["verdict"] == IDENTIFIABLE else 1]
    ax.plot(values, points["rise"], "o-", color=colour, ms=3, linewidth=1.3)
    ends = np.clip([row["lower"], row["upper"]], values.min(), values.max())
    if np.isfinite(threshold := row["threshold"]):
        ax.axhline(threshold, color=_GREY, linestyle="--", linewidth=1)
        ax.axvspan(*np.nan_to_num(ends, nan=row["estimate"]), color=colour, alpha=0.1, linewidth=0)
        ax.set_ylim(min(points["rise"].min(), 0) - 0.04 * threshold, 1.35 * threshold)
    return ax


def marginal(posterior: Posterior, parameter: str | None = None, ax: Axes | None = None) -> Axes:
    """A histogram of a parameter's draws for each chain, with its credible interval."""
    parameter, rows = pick(_parts(posterior.table, "parameterId"), parameter, "parameter")
    row, values = rows.iloc[0], posterior.draws[parameter].to_numpy()
    diagnostics = f"R-hat {row['rHat']:.2f}, {row['essBulk']:.0f} effective draws"
    ax = _axes(ax, parameter, diagnostics, "share of draws")
    low, high = np.quantile(values, [0.001, 0.999])
    spacing: Any = np.geomspace if _spread_values(ax, np.array([low, high])) else np.linspace
    edges = spacing(low, high, 25) if high > low else np.histogram_bin_edges(values, 5)
    for index, (_, draws) in enumerate(posterior.draws.groupby(".chain")):
        shares = np.histogram(draws[parameter], edges)[0] / len(draws)
        ax.stairs(shares, edges, color=_colour(index), linewidth=1.1)
    ax.axvspan(row["lower"], row["upper"], color=_GREY, alpha=0.15, linewidth=0)
    ax.axvline(row["estimate"], color=_GREY, linestyle="--", linewidth=1)
    return ax


def prediction(
    prediction: Prediction,
    name: str | None = None,
    kind: str | None = None,
    experiments: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A ``state``, ``output`` or ``reading`` with its band, by default in six experiments."""
    name, rows = pick(_parts(prediction.table, "id"), name, "quantity")
    kind, rows = pick(_parts(rows, "kind"), kind or rows["kind"].iloc[-1], "kind")
    courses = _parts(rows, "experimentId")
    names = list(courses)[: len(COLOURS)] if experiments is None else experiments
    ax = _axes(ax, name, "time", kind)
    for index, (_, course) in enumerate(pick(courses, n, "experiment") for n in names):
        timed = course[np.isfinite(course["time"])]
        if len(timed) > 1:
            ax.plot(timed["time"], timed["median"], color=_colour(index), linewidth=1.4)
            _band(ax, timed[["time", "lower", "upper"]], index)
        # A steady state, or a single time, is a bar at the right edge.
        for row in course[len(timed) if len(timed) > 1 else 0 :].itertuples():
            place: dict[str, Any] = {"color": _colour(index), "transform": ax.get_yaxis_transform()}
            ends = [row.lower, row.median, row.upper]
            ax.plot([0.98 - 0.025 * index] * 3, ends, "_-", **place)
    if not np.isfinite(rows["time"]).any() or rows["time"].nunique() == 1:
        ax.set(xticks=[], xlabel=f"at time {rows['time'].iloc[0]:g}")
    _legend(ax, names)
    return ax


def learned_term(
    fit: HybridFit, term: str | None = None, against: str = "time", ax: Axes | None = None
) -> Axes:
    """A network's term against time or one of its inputs, along the best starts' courses."""
    networks = {site.target: network for network in fit.hybrid.networks for site in network.sites}
    term, network = pick(networks, term, "term")
    columns = {label: f"input {label}" for label in fit.arguments[term]} | {"time": "time"}
    _, column = pick(columns, against, "input")
    ax = _axes(ax, f"{network.name}: {term}", against, "term")
    for (start, _), course in fit.terms.groupby(["start", "experimentId"], sort=False):
        marker = "o" if course[column].nunique() == 1 else ""
        ax.plot(course[column], course[f"term {term}"], marker=marker, **_leader(fit, start))
    return ax


def against_truth(fit: HybridFit, course: int = 0, ax: Axes | None = None) -> Axes:
    """The best starts beside the truth, for one observable in one experiment, counted from 0."""
    if (scorer := fit.scorer) is None:
        raise InputError("This problem declares no truth to compare with.")
    study = fit.result.problem.objective.evaluator.layout.study
    rows, times = (
        study.measurements,
        scorer.times[whole_number("course", course, 0, len(scorer.rows) - 1)],
    )
    row = scorer.rows[course]
    name, where = study.observables[rows.observable[row]].id, rows.experiment[row]
    ax = _axes(ax, f"{name} in {experiment_ids(study)[where]}", "time", "output")
    ax.plot(times, scorer.true_courses[course], **_leader(fit, TRUTH))
    low, high = ax.get_ylim()
    for start, point in fit.leaders.items():
        with suppress(SimulationError):
            ax.plot(
                times, scorer.courses(point.evaluation.workspace)[course], **_leader(fit, start)
            )
    ax.axvline(rows.time[rows.experiment == where].max(), color=_GREY, linewidth=0.8)
    # One start that blows up must not flatten the others.
    ax.set_ylim(np.clip(ax.get_ylim(), 2 * low - high, 2 * high - low).tolist())
    return ax


def _leader(fit: HybridFit, start: Any) -> dict[str, Any]:
    if start == TRUTH:
        return {"color": "black", "linestyle": "--", "linewidth": 1, "zorder": 4}
    is_best = start == next(iter(fit.leaders))
    width, alpha = (1.8, 1.0) if is_best else (0.7, 0.4)
    return {"color": COLOURS[0], "linewidth": width, "alpha": alpha}


def _parts(table: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    return {str(name): part for name, part in table.groupby(column, sort=False)}


def _band(ax: Axes, table: pd.DataFrame, index: int) -> None:
    ax.fill_between(*table.to_numpy().T, color=_colour(index), alpha=0.2, linewidth=0)


def _spread_values(ax: Axes, values: Floats) -> bool:
    """Whether they span decades, and so have got a log axis."""
    if is_wide := bool(0 < 30 * values.min() < values.max()):
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
        ax.minorticks_off()
    return is_wide


def _axes(ax: Axes | None, title: str, x_label: str, y_label: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    # A title at a given height is not measured against the ticks, which is slow.
    ax.set_title(_plain(title), loc="left", y=1.04, fontweight="bold", fontsize="medium")
    ax.set(xlabel=_plain(x_label), ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    ax.locator_params(nbins=5)
    return ax


def _plain(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Shortened in the middle, since ids differ at their ends. A bare $ would begin mathtext."""
    if len(text) > longest:
        text = f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"
    return text.replace("$", r"\$")


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _dots(ax: Axes, x: Floats | Ints, y: Floats, colour: str, **style: Any) -> None:
    many = len(x) > _MOST_VECTOR_POINTS
    size, alpha = (1.8, 0.35) if many else (4.5, 0.75)
    style = {"marker": "o", **style}
    ax.plot(x, y, ls="", color=colour, ms=size, mew=0, alpha=alpha, rasterized=many, **style)


def _dashes(ax: Axes, x: Floats, y: Floats, colour: str) -> None:
    ax.plot(x, y, "_", color=colour, ms=11, mew=1.6, rasterized=len(x) > _MOST_VECTOR_POINTS)


def _readings(ax: Axes, fit: BestFit, x: Floats, rows: Ints, colour: str) -> None:
    """A censored reading is a triangle on each of its bounds, pointing into its interval."""
    table = fit.measurements
    lower, upper = table.lower[rows], table.upper[rows]
    for marker, y in (
        ("o", fit.readings[rows]),
        ("^", lower),
        ("v", upper),
    ):
        if (shown := np.isfinite(y)).any():
            _dots(ax, x[shown], y[shown], colour, marker=marker)


def _legend(ax: Axes, names: Iterable[str]) -> None:
    labels = [_plain(name, 30) for name in names]
    handles = [Line2D([], [], color=_colour(index)) for index in range(len(labels))]
    # Given with their handles, labels that begin with an underscore are shown too.
    legend = ax.legend(handles, [" "] * len(labels), fontsize="x-small", framealpha=0.6)
    legend.get_frame().set_linewidth(0)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _spread_doses(ax: Axes, doses: Floats) -> None:
    """Doses that span decades go on a log axis, which keeps a place for zero."""
    positive = doses[doses > 0]
    if doses.min() >= 0 and positive.max() > 50 * positive.min():
        if doses.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
