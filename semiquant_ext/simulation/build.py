"""Turn a model's dynamics into a compiled AMICI package."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import sympy

from semiquant_ext.errors import InputError, SemiquantError
from semiquant_ext.simulation.dynamics import ID, UNIT, VALUE, Dynamics

CMAKE_SETTINGS = """
# Parsing AMICI's headers is most of the work, so all of a model's files become one unit. The
# model's class comes first, ahead of the macros that the other files define.
list(REVERSE SRC_LIST_LIB)
set_target_properties(${PROJECT_NAME} PROPERTIES
  SOURCES "${SRC_LIST_LIB}" UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Lets the compiler evaluate a repeated pow or exp once. No result changes.
target_compile_options(${PROJECT_NAME} PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-fno-math-errno>)
# CVODES makes many tiny calls, which need not go through the dynamic linker's table.
target_link_options(_${PROJECT_NAME} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
"""
TINY = sympy.Float(1e-100)


def check_compiler() -> None:
    """Refuse at once where CMake would fail after a while, with pages of output."""
    named = os.environ.get("CXX", "").split()[:1]
    # On Windows, CMake finds Visual Studio without the help of PATH.
    if os.name != "nt" and not any(
        shutil.which(name, path=path_with_build_tools())
        for name in named or ["c++", "g++", "clang++"]
    ):
        raise SemiquantError(
            f"No C++ compiler{f' {named[0]!r} (set by CXX)' if named else ''} was found, and the "
            "model needs one: install g++ (Debian, Ubuntu: apt install g++; Fedora: dnf install "
            "gcc-c++; macOS: xcode-select --install)."
        )


def build(dynamics: Dynamics, name: str, folder: Path, log: Path) -> None:
    """Leave the importable package in ``folder / name``."""
    _generate(dynamics, name, folder)
    with (folder / "CMakeLists.txt").open("a", encoding="utf-8") as file:
        file.write(CMAKE_SETTINGS)
    environment = {"AMICI_PARALLEL_COMPILE": "2", **os.environ, "PATH": path_with_build_tools()}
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


def finite_at_zero(formula: sympy.Basic) -> sympy.Basic:
    """The slopes of a Hill term ``x^n`` hold ``x^n log(x)`` and ``x x^(n-1)``.

    These tend to zero with ``x``, but evaluate to zero times infinity at a zero dose or an empty
    pool. Moving the infinite factor off zero gives the limit, and changes no digit elsewhere.
    """
    shifted = {}
    for power in formula.atoms(sympy.Pow):
        base, exponent = power.args
        if not base.is_number and not exponent.is_integer:
            if not exponent.is_number:
                shifted[sympy.log(base)] = sympy.log(base + TINY)
            if exponent.as_coeff_Add()[0] < 0:
                shifted[power] = (base + TINY) ** exponent
    return formula.xreplace(shifted)


def path_with_build_tools() -> str:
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
            simplify=finite_at_zero,
            compile=False,
        )
    except (SBMLException, NotImplementedError, ValueError, RuntimeError) as error:
        cause = re.sub(rf"\b{UNIT}\w+ ?\* ?|\b({ID}|{VALUE})", "", " ".join(str(error).split()))
        raise InputError(
            f"AMICI cannot simulate the SBML model: {cause} Rewrite that part of the model."
        ) from error
