import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(sysconfig.get_path("scripts"))


@pytest.fixture
def launch(tmp_path):
    """Starts an installed program, to which a package offers the chain simulator."""
    plugin = tmp_path / "site/chain-1.dist-info"
    plugin.mkdir(parents=True)
    (plugin / "METADATA").write_text("Name: chain\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text(
        "[semiquant_ext.simulators]\nchain = tests.chain:ChainSimulator\n"
    )
    paths = os.pathsep.join(map(str, [plugin.parent, ROOT]))
    programs = []

    def launch(line, prepare=lambda: None, **variables):
        def before():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # background shells ignore it
            prepare()

        name, *arguments = line.split()
        program = subprocess.Popen(
            [SCRIPTS / name, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": paths} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=before,
        )
        programs.append(program)
        return program

    yield launch
    for program in programs:
        with program:
            program.kill()
