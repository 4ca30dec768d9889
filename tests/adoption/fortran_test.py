"""Programs in Fortran and C train with the checkout's archives, with all of gfortran's checks and traps on."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import unittest

from support import HERE, PREFIX, InFolder, gfortran, succeed

from project import ROOT, capture

CHECKED = ["-ffpe-trap=invalid,zero,overflow", "-fcheck=all", "-O1"]
STRICT = ["-std=f2018", "-Wall", "-Wextra", "-Werror"]


def package(*questions):
    return shlex.split(subprocess.check_output(["pkg-config", *questions, "fulmen-c"], text=True))


class Hosts(InFolder):
    def build(self, source, *more):
        modules = package("--variable=fortran_module") + (package("--variable=fortran_mpi_module") if more else [])
        succeed(gfortran(), *CHECKED, *STRICT, "-c", *modules, cwd=self.folder)
        objects = sorted(self.folder.glob("*.o"))
        flags = [*CHECKED, *(more or STRICT)]
        succeed(gfortran(), source, *objects, "-o", "program", *package("--libs"), *flags, cwd=self.folder)
        return self.folder / "program"

    def test_each_call_is_right_and_a_mistake_without_stat_stops_the_program(self):
        status, output = capture([self.build(HERE / "fortran/calls.f90")], self.folder)
        self.assertEqual(status, 1, output)
        self.assertIn("all is well", output)
        self.assertIn("fulmen_step: the model cannot take", output)

    def test_two_ranks_train_one_model_and_resume(self):
        program = self.build(HERE / "fortran/ranks.f90", f"-I{PREFIX}/include", "-lmpi_mpifh", "-lmpi")
        shutil.copy(HERE / "fortran/line.yaml", self.folder)
        local = ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,sm", "--mca", "pml", "ob1"]
        for step in (0, 50):
            status, output = capture(["mpirun", *local, "-n", "2", program], self.folder, seconds=120)
            self.assertEqual(status, 0, output)
            self.assertEqual(output.count("the line is learnt"), 2, output)
            self.assertEqual(output.count(f"from step {step}\n"), 2, output)

    def test_the_header_is_c(self):
        flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", *package("--cflags", "--libs")]
        succeed(os.environ["CC"], HERE / "fortran/from_c.c", "-o", "program", *flags, cwd=self.folder)
        shutil.copy(HERE / "fortran/line.yaml", self.folder)
        self.assertLess(float(succeed(self.folder / "program", cwd=self.folder).split()[-1]), 1e-10)

    def test_the_heat_solver_is_killed_resumes_and_uses_its_network(self):
        example = ROOT / "examples/heat"
        self.assertLess(len((example / "heat.f90").read_text().splitlines()), 100)
        program = self.build(example / "heat.f90")
        shutil.copy(example / "heat.yaml", self.folder)
        succeed(sys.executable, example / "unet.py", cwd=self.folder)
        with subprocess.Popen([program], cwd=self.folder) as first:
            deadline = time.monotonic() + 120
            while not list(self.folder.glob("runs/heat/*.ckpt")) and first.poll() is None:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.02)
            first.kill()
        self.assertEqual(first.returncode, -9)

        output = succeed(program, cwd=self.folder)
        self.assertRegex(output, r"from step [1-9]")
        self.assertLess(float(re.search(r"error +(\S+)", output)[1]), 0.1, output)


if __name__ == "__main__":
    unittest.main()
