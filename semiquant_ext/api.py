"""The calls that users make."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pypesto
from numpy.typing import ArrayLike

from semiquant_ext.arrays import Floats
from semiquant_ext.errors import InputError, SemiquantError
from semiquant_ext.examples import locate
from semiquant_ext.objective.adapter import Objective
from semiquant_ext.objective.problem import build_objective, build_problem
from semiquant_ext.options import whole_number
from semiquant_ext.report.outputs import write_outputs
from semiquant_ext.runs.folder import RunFolder
from semiquant_ext.runs.tasks import Execution, run_tasks
from semiquant_ext.search.identity import identify, restore, standalone_files
from semiquant_ext.search.multistart import gather
from semiquant_ext.search.space import Region
from semiquant_ext.search.start import Start
from semiquant_ext.simulation.protocol import Accuracy
from semiquant_ext.tables.layout import lay_out
from semiquant_ext.tables.read import read_study
from semiquant_ext.tables.settings import read_settings

DEFAULT_STARTS = 100
MAX_STARTS = 1_000_000


def load(
    problem: Any,
    mappings: Mapping[str, Any] | None = None,
    *,
    noise: Mapping[str, Any] | None = None,
    hierarchical: bool = True,
    inner_solver: str = "auto",
    sensitivities: str = "auto",
    accuracy: Accuracy | None = None,
    simulator: str | Mapping[str, Any] | None = None,
) -> pypesto.Problem:
    """Read and check a PEtab problem. Its model is compiled on first use.

    Parameters
    ----------
    problem
        A PEtab YAML file, the name of a bundled problem, or a ``petab`` v1 or v2 ``Problem``.
    mappings, noise
        By observable id: an instance such as ``Spline()``, a registered name, or a dictionary of
        settings with a ``type``. They override the files.
    hierarchical
        If false, the inner parameters join the outer vector, with the same likelihood.
    inner_solver
        ``"auto"``, or ``"barrier"`` to solve every inner problem through cvxpy.
    sensitivities
        ``"forward"``, ``"adjoint"`` or ``"auto"``: how a gradient without a Hessian is computed.
    accuracy
        The integration tolerances.
    simulator
        A registered simulator's name, or its settings with a ``type``. Overrides the files.
    """
    study = read_study(locate(problem) if isinstance(problem, str | PathLike) else problem)
    layout = lay_out(study, read_settings(study, mappings, noise, simulator))
    return build_problem(
        build_objective(layout, hierarchical, inner_solver, sensitivities, accuracy)
    )


def fit(
    problem: Any,
    n_starts: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    out: str | PathLike[str] | None = None,
    *,
    startpoints: ArrayLike | None = None,
    max_time: float | None = None,
    start_timeout: float | None = None,
    scheduler: Any = None,
    progress: bool = True,
) -> pypesto.Result:
    """Search for the best fit from many independent starts.

    Parameters
    ----------
    problem
        A problem from ``load`` or ``PetabImporter``, or anything that ``load`` takes. Parameters
        that were fixed on it, its bounds and its ``x_guesses`` are honoured.
    n_starts
        100 by default, or the number of ``startpoints``.
    seed
        With the problem and a start's number, it determines that start.
    workers
        The number of processes; by default, one for each core.
    out
        The run folder. Calling again with the same one resumes or extends the run. Without it,
        nothing is written.
    startpoints
        The first starts, one in each row, on the parameters' scales, with or without the fixed
        parameters. They are not screened.
    max_time
        Seconds after which the run ends with the starts that have finished.
    start_timeout
        Seconds after which a start counts as hung, and fails.
    scheduler
        A Dask scheduler's address or a ``distributed.Client``, in place of local processes.
    """
    if not isinstance(problem, pypesto.Problem):
        problem = load(problem)
    if not isinstance(problem.objective, Objective):
        raise InputError("fit takes a problem from semiquant_ext's own load or PetabImporter.")
    given = _given_starts(problem, startpoints)
    if n_starts is None:
        n_starts = DEFAULT_STARTS if startpoints is None else len(given)
    numbers = set(range(whole_number("n_starts", n_starts, 1, MAX_STARTS)))
    seed = whole_number("seed", seed, 0)
    execution = Execution(workers, scheduler, max_time, start_timeout, progress)
    start = Start(problem.objective, Region.of(problem), seed, given)
    if out is None:
        start.prepare()
        return _checked(gather(problem, run_tasks(start, sorted(numbers), execution)))
    with RunFolder.claim(out, identify(problem, seed, given)) as folder:
        if not (folder.path / "problem").exists():
            with folder.writing("problem") as path:
                standalone_files(problem).write(path)
        store = folder.store("starts")
        start.prepare()
        # Asking for fewer starts than the folder holds must not drop the others from its results.
        outcomes = run_tasks(start, sorted(numbers | store.load().keys()), execution, store)
        result = gather(problem, outcomes)
        write_outputs(folder, result)
    return _checked(result)


def load_run(folder: str | PathLike[str]) -> pypesto.Result:
    """The result in a run folder, with its problem ready to evaluate. The run may be unfinished."""
    run = RunFolder.open(folder)
    problem = restore(run.path / "problem" / "problem.yaml", run.identity)
    return gather(problem, run.store("starts").load())


def _given_starts(problem: pypesto.Problem, startpoints: ArrayLike | None) -> Floats:
    """Full outer vectors, with the problem's own values for the fixed parameters."""
    try:
        points = np.array(
            problem.x_guesses_full if startpoints is None else startpoints, float, ndmin=2
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"startpoints must be a table of numbers: {error}") from error
    if points.ndim != 2 or points.shape[1] not in (problem.dim, problem.dim_full):
        raise InputError(
            f"startpoints has shape {points.shape}. Give one row for each start, with the "
            f"{problem.dim} free parameters in the order of problem.x_names."
        )
    if points.shape[1] == problem.dim_full:
        points = points[:, problem.x_free_indices]
    slack = 1e-9 * (1 + np.abs(points))
    inside = np.isfinite(points) & (problem.lb - slack <= points) & (points <= problem.ub + slack)
    if not inside.all():
        row, column = np.argwhere(~inside)[0]
        raise InputError(
            f"startpoints, row {row}: {problem.x_names[problem.x_free_indices[column]]} is "
            f"{points[row, column]:g}, outside its bounds [{problem.lb[column]:g}, "
            f"{problem.ub[column]:g}]. Give values on the parameters' scales."
        )
    full = np.empty((len(points), problem.dim_full))
    full[:, problem.x_free_indices], full[:, problem.x_fixed_indices] = points, problem.x_fixed_vals
    return full


def _checked(result: pypesto.Result) -> pypesto.Result:
    starts = result.optimize_result.list
    if starts and starts[0].x is None:
        raise SemiquantError(
            f"All {len(starts)} starts failed; the first one {starts[0].message}. Check that the "
            "model can be simulated within the parameters' bounds, and that noise formulas and "
            "log-transformed observables stay positive."
        )
    return result
