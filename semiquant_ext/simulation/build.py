"""Turn a model's dynamics into a compiled AMICI package."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from semiquant_ext.errors import InputError, SemiquantError
from semiquant_ext.simulation.dynamics import ID, UNIT, VALUE, Dynamics

SOURCES = Path(__file__).with_name("native")
"""What is compiled with every model."""


def check_compiler() -> None:
    """Refuse at once where CMake would fail after a while, with pages of output."""
    named = os.environ.get("CXX", "").split()[:1]
    # On Windows, CMake finds Visual Studio without the help of PATH.
    if os.name != "nt" and not any(
        shutil.which(name, path=_search_path()) for name in named or ["c++", "g++", "clang++"]
    ):
        raise SemiquantError(
            f"No C++ compiler{f' {named[0]!r} (set by CXX)' if named else ''} was found, and the "
            "model needs one: install g++ (Debian, Ubuntu: apt install g++; Fedora: dnf install "
            "gcc-c++; macOS: xcode-select --install)."
        )


def build(dynamics: Dynamics, name: str, folder: Path, log: Path) -> None:
    """Leave the importable package in ``folder / name``."""
    _generate(dynamics, name, folder)
    _add_sources(name, folder)
    environment = {"AMICI_PARALLEL_COMPILE": "2", **os.environ, "PATH": _search_path()}
    command = [sys.executable, "setup.py", "build_ext", "--build-lib=.", "--build-temp=build"]
    with log.open("wb") as output:
        status = subprocess.call(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
    if status:
        raise SemiquantError(
            f"The model failed to compile; the compiler's output is in {log}. "
            "AMICI needs a C++20 compiler and Python's header files."
        )
    log.unlink()
    shutil.rmtree(folder / name / "lib", ignore_errors=True)


def _add_sources(name: str, folder: Path) -> None:
    for header in SOURCES.glob("*.h"):
        shutil.copy(header, folder)
    for source, target in [("settings.cmake", "CMakeLists.txt"), ("module.i", f"swig/{name}.i")]:
        with (folder / target).open("ab") as file:
            file.write((SOURCES / source).read_bytes())
    for pattern in ("dwd*.cpp", "dxdotd*.cpp", "dyd*.cpp"):
        for derivative in folder.glob(pattern):
            code = re.sub(rb"std::(log|pow)\(", rb"semiquant::\1(", derivative.read_bytes())
            derivative.write_bytes(b'#include "finite.h"\n' + code)


def _search_path() -> str:
    """CMake, Ninja and SWIG are installed beside Python, whose folder may not be on PATH."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def _generate(dynamics: Dynamics, name: str, folder: Path) -> None:
    from amici.importers.sbml import MeasurementChannel, SBMLException, SbmlImporter

    try:
        SbmlImporter(dynamics.sbml, from_file=False, discard_annotations=True).sbml2amici(
            name,
            folder,
            fixed_parameters=dynamics.fixed,
            observation_model=[
                MeasurementChannel(f"output_{index}", formula=formula)
                for index, formula in enumerate(dynamics.outputs)
            ],
            # Eliminated states cannot take the initial sensitivities that each period is given.
            compute_conservation_laws=False,
            simplify=None,
            compile=False,
        )
    except (SBMLException, NotImplementedError, ValueError, RuntimeError) as error:
        cause = re.sub(rf"\b{UNIT}\w+ ?\* ?|\b({ID}|{VALUE})", "", " ".join(str(error).split()))
        raise InputError(
            f"AMICI cannot simulate the SBML model: {cause} Rewrite that part of the model."
        ) from error
