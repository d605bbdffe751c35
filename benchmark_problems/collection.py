"""The problems of the PEtab benchmark collection that this project uses."""

from pathlib import Path

from semiquant_ext.errors import InputError

# Negative log-likelihood at the nominal parameters, without priors, by AMICI 1.2.0 at rtol 1e-10.
NOMINAL_NLL = {
    "Boehm_JProteomeRes2014": 138.221998,
    "Rahman_MBS2016": 21.153490,
    "Elowitz_Nature2000": -63.202750,
    "Raia_CancerResearch2011": 346.089781,
    "Borghans_BiophysChem1997": -83.323696,
    "Fiedler_BMCSystBiol2016": -58.583871,
    "Brannmark_JBC2010": 141.889204,
    "Schwen_PONE2014": 943.999297,
    "Liu_IFACPapersOnLine2025": 723.357491,
    "Bachmann_MSB2011": -418.405721,
    "Beer_MolBioSystems2014": -58622.914102,
}


def collection_yaml(collection: Path, problem: str) -> Path:
    path = collection / problem / f"{problem}.yaml"
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. Give the folder Benchmark-Models of a clone of"
            " Benchmarking-Initiative/Benchmark-Models-PEtab."
        )
    return path
