"""What the tests of this folder share."""

import os
import subprocess
import tempfile
import unittest
from functools import cache
from pathlib import Path

from project import ROOT, capture

HERE = Path(__file__).resolve().parent
PREFIX = Path(os.environ["CONDA_PREFIX"])


@cache
def prefix_of(environment):
    """It is installed at the first use."""
    script = 'root=$1; source "$root/tools/environment.sh"; provide "$2"'
    return Path(subprocess.check_output(["bash", "-c", script, "bash", ROOT, environment], text=True).strip())


def oldest_prefix():
    return prefix_of("oldest")


def gfortran():
    return prefix_of("fortran") / "bin/x86_64-conda-linux-gnu-gfortran"


def flags_for(prefix):
    """Compiles this checkout strictly, against the libraries in `prefix`. Only the larger environment has mpi.h."""
    libraries = [f"-isystem{prefix}/include", f"-isystem{prefix}/include/torch/csrc/api/include"]
    folders = [f"-I{ROOT}/include", f"-I{ROOT}/tests", *libraries, f"-idirafter{PREFIX}/include"]
    return ["-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-pthread", *folders]


def succeed(*command, cwd=ROOT):
    status, output = capture(command, cwd)
    if status != 0:
        raise AssertionError(f"{' '.join(map(str, command))} gave exit status {status}:\n{output}")
    return output


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path
