"""The other tests are built with Clang and the newest libraries. These cover GCC, and the oldest of everything."""

import os
import unittest

from support import HERE, PREFIX, InFolder, flags_for, oldest_prefix, succeed

import compile_fail
from compile_fail import Checker
from grouping import needs_libtorch
from project import files

HEAVY = list(filter(needs_libtorch, files("tests/compile_fail/*.cpp")))
LIGHT = [source for source in files("tests/compile_fail/*.cpp") if source not in HEAVY]
# Each mistake that involves LibTorch takes GCC several seconds.
STRIDE = int(os.environ.get("FULMEN_MISTAKE_STRIDE", "10"))
# In the program's own unit, which spares parsing LibTorch for each.
PARTS = [f"-includefulmen/parts/{part}.cpp" for part in ("core", "engine", "kernels", "export_c", "distributed", "ipu")]
LIBRARIES = ["-ltorch_cpu", "-lc10", "-lfmt", "-lhwy", "-lisal", "-lpng", "-lzip"]


class Gcc(InFolder):
    def gcc(self, major, prefix):
        program = str(prefix / "bin/x86_64-conda-linux-gnu-g++")
        self.assertRegex(succeed(program, "-dumpfullversion"), rf"^{major}\.")
        (self.folder / str(major)).mkdir()
        return Checker(f"GCC {major}", flags_for(prefix), self.folder / str(major), program)

    def compile(self, gcc, *arguments):
        status, output = gcc.run(*arguments)
        self.assertTrue(status == 0 and not output, f"{gcc.name}:\n{output}")

    def everything(self, with_onnx=True):
        """The flags that include all of fulmen's headers."""
        headers = [header for header in files("include/**/*.hpp") if with_onnx or "onnx" not in str(header)]
        names = ["torch/torch.h", *(header.relative_to("include") for header in headers)]
        return ["-include", str(self.write("everything.hpp", "".join(f"#include <{name}>\n" for name in names)))]

    def check_mistakes(self, gcc, sources, *flags):
        for source, problem in compile_fail.check_mistakes(gcc, sources, *flags).items():
            with self.subTest(f"{source} ({gcc.name})"):
                self.assertFalse(bool(problem), problem)

    def test_gcc_12_builds_a_broad_program(self):
        gcc, folder = self.gcc(12, oldest_prefix()), oldest_prefix() / "lib"
        self.compile(gcc, *self.everything(with_onnx=False), *PARTS, "-c", HERE / "broad.cpp")
        self.compile(gcc, "broad.o", "-o", "broad", f"-L{folder}", f"-Wl,-rpath,{folder}", *LIBRARIES)
        self.assertRegex(succeed(gcc.folder / "broad", cwd=gcc.folder), r"works with LibTorch 2\.7\.")

    def test_clang_links_with_the_oldest_libtorch_unoptimized(self):
        """Clang names some templates otherwise than the GCC that built it."""
        # Its configuration would put the newest LibTorch's headers first.
        unconfigured = ["--no-default-config", f"--sysroot={PREFIX}/x86_64-conda-linux-gnu/sysroot"]
        clang = Checker("clang", [*unconfigured, *flags_for(oldest_prefix())], self.folder)
        folder = oldest_prefix() / "lib"
        self.compile(clang, *PARTS, "-c", HERE / "broad.cpp")
        gcc = self.gcc(12, oldest_prefix())
        self.compile(gcc, self.folder / "broad.o", f"-L{folder}", *LIBRARIES)

    def test_gcc_12_gives_the_messages(self):
        gcc = self.gcc(12, oldest_prefix())
        self.check_mistakes(gcc, LIGHT)
        self.check_mistakes(gcc, HEAVY[::STRIDE])

    def test_gcc_14_accepts_every_header_and_gives_the_messages(self):
        self.check_mistakes(self.gcc(14, PREFIX), HEAVY[STRIDE // 2 :: STRIDE], *self.everything())


if __name__ == "__main__":
    unittest.main()
