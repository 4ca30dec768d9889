"""The other tests are built with Clang and the newest libraries. These cover GCC, and the oldest of everything."""

import os
import unittest
from dataclasses import replace

from support import HERE, PREFIX, InFolder, flags_for, oldest_prefix, succeed

import compile_fail
from compile_fail import Checker
from grouping import needs_libtorch
from project import files, in_parallel

HEAVY = list(filter(needs_libtorch, files("tests/compile_fail/*.cpp")))
LIGHT = [source for source in files("tests/compile_fail/*.cpp") if source not in HEAVY]
# Each mistake that involves LibTorch takes GCC several seconds.
STRIDE = int(os.environ.get("FULMEN_MISTAKE_STRIDE", "10"))


class Gcc(InFolder):
    def gcc(self, major, prefix):
        program = str(prefix / "bin/x86_64-conda-linux-gnu-g++")
        self.assertRegex(succeed(program, "-dumpfullversion"), rf"^{major}\.")
        (self.folder / str(major)).mkdir()
        return Checker(f"GCC {major}", flags_for(prefix), self.folder / str(major), program)

    def compile(self, gcc, *arguments):
        status, output = gcc.run(*arguments)
        self.assertTrue(status == 0 and not output, f"{gcc.name}:\n{output}")

    def with_everything(self, gcc):
        """The same compiler, which now includes all of fulmen's headers, precompiled, in each file."""
        names = ["torch/torch.h", *(header.relative_to("include") for header in files("include/**/*.hpp"))]
        header = self.write(gcc.folder / "everything.hpp", "".join(f"#include <{name}>\n" for name in names))
        self.compile(gcc, header)
        return replace(gcc, flags=[*gcc.flags, "-Winvalid-pch", "-include", str(header)])

    def check_broad_program(self, gcc):
        """It is linked with a second file that includes everything, which fails if a definition lacks `inline`."""
        folder = oldest_prefix() / "lib"
        libraries = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltorch_cpu", "-lc10", "-lfmt"]
        self.compile(gcc, HERE / "broad.cpp", self.write("second.cpp", ""), "-o", "broad", *libraries)
        self.assertRegex(succeed(gcc.folder / "broad", cwd=gcc.folder), r"works with LibTorch 2\.7\.")

    def check_mistakes(self, cases):
        for (gcc, source), problem in zip(cases, in_parallel(lambda case: compile_fail.check_mistake(*case), cases)):
            with self.subTest(f"{source} ({gcc.name})"):
                self.assertFalse(bool(problem), problem)

    def test_gcc_12_gives_the_messages_that_need_no_libtorch(self):
        gcc_12 = self.gcc(12, oldest_prefix())
        self.check_mistakes([(gcc_12, source) for source in LIGHT])

    def test_gcc_builds_the_library_and_gives_the_other_messages(self):
        gcc_12, gcc_14 = in_parallel(self.with_everything, [self.gcc(12, oldest_prefix()), self.gcc(14, PREFIX)])
        with self.subTest("broad.cpp"):
            self.check_broad_program(gcc_12)
        shares = [(gcc_12, HEAVY[::STRIDE]), (gcc_14, HEAVY[STRIDE // 2 :: STRIDE])]
        self.check_mistakes([(gcc, source) for gcc, share in shares for source in share])


if __name__ == "__main__":
    unittest.main()
