"""All analyses that a run folder holds."""

from dataclasses import dataclass, field

from semiquant_ext.arrays import Floats
from semiquant_ext.runs.folder import RunFolder
from semiquant_ext.uncertainty.posterior import Posterior
from semiquant_ext.uncertainty.prediction import Prediction
from semiquant_ext.uncertainty.profiles import Profiles
from semiquant_ext.uncertainty.subject import Analysis
from semiquant_ext.uncertainty.verdicts import Verdicts

KINDS: tuple[type[Analysis], ...] = (Profiles, Posterior, Prediction, Verdicts)


@dataclass(frozen=True, eq=False)
class Analyses:
    """A run folder's ``profiles``, ``posterior``, ``prediction`` and ``verdicts``.

    Each is None unless it was made for the run's present best fit.
    """

    profiles: Profiles | None = None
    posterior: Posterior | None = None
    prediction: Prediction | None = None
    verdicts: Verdicts | None = None
    outdated: list[str] = field(default_factory=list)
    """The names of those that were made for an earlier one."""

    @classmethod
    def load(cls, folder: RunFolder, values: Floats) -> "Analyses":
        stored = {kind.NAME: found for kind in KINDS if (found := kind.load(folder))}
        outdated = [name for name, found in stored.items() if not found.belongs_to(values)]
        current: dict = {name: found for name, found in stored.items() if name not in outdated}
        return cls(**current, outdated=outdated)

    def write_tables(self, folder: RunFolder) -> None:
        """An outdated table goes. What it was made from stays in the folder."""
        for kind in KINDS:
            for name, file in kind.FILES.items():
                if found := getattr(self, kind.NAME):
                    folder.write_table(file, getattr(found, name))
                elif kind.NAME in self.outdated:
                    (folder.path / file).unlink(missing_ok=True)
