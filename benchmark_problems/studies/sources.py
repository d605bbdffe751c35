"""Where a job finds its problem, and keeps its finished work. Paths are within a size's folder."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmark_problems.bench.records import RecordFile, digest, library_versions, problem_digest

WORK = Path("work")


@dataclass(frozen=True)
class Source:
    name: str
    given: str | None = None
    """The YAML file of a problem that is not generated."""
    digest: str | None = None
    """Of its files."""
    noise: float | None = None
    """Of generated readings, if it is not the generator's own."""

    @property
    def stem(self) -> str:
        """Of the folder with a generated problem's data sets."""
        return self.name if self.noise is None else f"{self.name}_{self.noise}"

    def yaml(self, data_set: int | str = 0, linear: bool = False) -> Path:
        """``linear`` has the same noise, and a straight instrument for every observable."""
        folder = f"{data_set}_linear" if linear else data_set
        return Path(self.given or f"problems/{self.stem}/{folder}/problem.yaml")

    def measurements(self, seed: int = 0) -> pd.DataFrame:
        """Of a generated problem."""
        return pd.read_csv(self.yaml(seed).with_name("measurements.tsv"), sep="\t")

    def records(self, label: str, *key: object) -> RecordFile:
        return RecordFile(WORK, f"{self.name}-{label}", self._contents(), *key)

    def run_folder(self, label: str, *key: object) -> Path:
        """A run refuses other settings than its own, so other settings get another folder."""
        return WORK / f"{self.name}-{label}-{digest(library_versions(), self._contents(), *key)}"

    def _contents(self) -> str:
        return self.digest or problem_digest(self.yaml())
