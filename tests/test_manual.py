"""Runs the examples of the first pages, with the closed form in place of a compiled model."""

import re
import shlex
from pathlib import Path

import numpy as np
import pypesto.store
from matplotlib import pyplot

from semiquant_ext.cli import main
from semiquant_ext.registry import SIMULATORS
from tests import chain
from tests.fits import summary

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ("start.md", "pypesto.md", "runs.md")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_first_pages_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(SIMULATORS._classes, "amici", chain.ChainSimulator)
    Path("model.ant").write_text(*blocks("start.md", "antimony"))
    Path("readings.csv").write_text(*blocks("start.md", "csv"))
    for line in "".join(blocks("start.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0, line
    for run in ("run", "held", "recovery"):
        rates = sorted(summary(Path(run))["parameters"].values())
        np.testing.assert_allclose(rates, [chain.K2, chain.K1], rtol=0.3)

    for code in [code for page in PAGES for code in blocks(page, "python")]:
        exec(code, {})
    pyplot.close("all")
    assert Path("mapping.png").exists()
    assert len(pypesto.store.read_result("result.h5", optimize=True).optimize_result) == 4
