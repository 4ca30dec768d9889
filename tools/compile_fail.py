"""Checks that each mistake in tests/compile_fail/ gets its message first, and that its corrected form compiles."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import grouping
from project import ROOT, Build, capture, compiler, in_parallel
from tally import Tally

EXPECTED = re.compile(r"^// expect-error:\s*(.*\S)", re.MULTILINE)
ERROR = re.compile(r"^\S.*?: (?:fatal )?error: (.*)", re.MULTILINE)
CONTROLS_PER_UNIT = 12


@dataclass(frozen=True)
class Checker:
    """A compiler with its flags."""

    name: str
    flags: Sequence[str]
    folder: Path
    program: str = ""  # by default the environment's compiler of that name

    def check(self, source: Path, *extra: str) -> tuple[int, str]:
        return self.run("-fsyntax-only", *extra, ROOT / source)

    def run(self, *arguments: str | Path) -> tuple[int, str]:
        return capture(["env", "LC_ALL=C", self.program or compiler(self.name), *self.flags, *arguments], self.folder)


def flags_without_libtorch() -> list[str]:
    folders = [f"-I{ROOT}/include", f"-I{ROOT}/tests", f"-isystem{os.environ['CONDA_PREFIX']}/include"]
    return ["-std=c++20", "-Wall", "-Wextra", "-Wpedantic", "-Werror", *folders]


def judge(text: str, status: int, output: str) -> str:
    """What is wrong with the compiler's answer to a mistake, if anything."""
    expected, first = EXPECTED.search(text), ERROR.search(output)
    if expected is None:
        return "It has no '// expect-error: REGEX' line."
    if status == 0:
        return "It compiled."
    if first is None or "fulmen:" not in first[1] or not re.search(expected[1], first[1]):
        return f"The first error must contain 'fulmen:' and match: {expected[1]}\n{output}"
    return ""


def check_mistake(checker: Checker, source: Path) -> str:
    return judge((ROOT / source).read_text(encoding="utf-8"), *checker.check(source, "-Wfatal-errors"))


def check_controls(checker: Checker, group: Sequence[Path]) -> dict[Path, str]:
    """Compiles the corrected forms together, and one by one only if that fails."""
    with tempfile.TemporaryDirectory() as scratch:
        status, output = checker.check(grouping.combine(group, Path(scratch) / "controls.cpp"), "-DCORRECTED")
    if status == 0 and not output:
        return dict.fromkeys(group, "")
    if len(group) == 1:
        return {group[0]: f"With -DCORRECTED it must compile without a warning.\n{output}"}
    return {source: check_controls(checker, [source])[source] for source in group}


def run_with(checker: Checker, sources: Sequence[Path], tally: Tally) -> None:
    controls: dict[Path, str] = {}
    for part in in_parallel(lambda group: check_controls(checker, group), grouping.split(sources, CONTROLS_PER_UNIT)):
        controls |= part
    for source, problem in zip(sources, in_parallel(lambda source: check_mistake(checker, source), sources)):
        tally.record(f"{source} ({checker.name})", problem or controls[source])


def run(build: Build, sources: Sequence[Path], tally: Tally) -> None:
    """Files without LibTorch are cheap, so both compilers see them."""
    heavy = [source for source in sources if grouping.needs_libtorch(source)]
    light = [source for source in sources if source not in heavy]
    for name in ("clang", "gcc"):
        run_with(Checker(name, flags_without_libtorch(), ROOT), light, tally)
    if heavy and build.make([build.pch_target]):
        run_with(Checker(build.compiler, build.flags(), build.folder), heavy, tally)
    elif heavy:
        tally.record("build", "The precompiled header did not compile.")
