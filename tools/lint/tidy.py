"""Runs clang-tidy on every header and source."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import grouping
from compile_fail import flags_without_libtorch
from project import ROOT, build, capture, cpp_files, files, flags_of_tests, in_parallel, problem_of

FOLDER = ROOT / "build/test-clang"
FILES_PER_UNIT = 45
SOURCE_ERROR = re.compile(r"\.cpp:\d+:\d+: error: .*\[clang-diagnostic-")


def check(group: Sequence[Path]) -> list[tuple[str, str]]:
    """Checks the files together, and in halves only if sources do not compile side by side."""
    with tempfile.TemporaryDirectory() as scratch:
        unit = Path(scratch) / "group.cpp"
        if group[0].suffix == ".hpp":
            unit.write_text("".join(f'#include "{ROOT / header}"  // NOLINT\n' for header in group), encoding="utf-8")
        else:
            unit = grouping.combine(group, unit)
        flags = flags_of_tests(FOLDER)[1:] if any(map(grouping.needs_libtorch, group)) else flags_without_libtorch()
        tidy = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", str(unit)]
        status, output = capture([*tidy, "--", *flags, "-DCORRECTED"], FOLDER)
    if len(group) > 1 and group[0].suffix != ".hpp" and SOURCE_ERROR.search(output):
        return check(group[::2]) + check(group[1::2])
    name = str(group[0]) if len(group) == 1 else f"{len(group)} files"
    return [(f"clang-tidy on {name}", problem_of((status, output)))]


def problems() -> Iterator[tuple[str, str]]:
    if not build("test-clang", "tests/shared.hpp.pch"):
        yield "clang-tidy", "The precompiled header did not compile."
        return
    groups = [[*cpp_files("hpp"), *files("include/fulmen/parts/*.cpp")]]
    for folder in ("tests", "examples", "bench"):  # each has a support/ of its own
        for heavy in (True, False):
            alike = [source for source in files(f"{folder}/**/*.cpp") if grouping.needs_libtorch(source) == heavy]
            groups += grouping.split(alike, FILES_PER_UNIT)
    for results in in_parallel(check, groups):
        yield from results
