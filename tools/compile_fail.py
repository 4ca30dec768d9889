"""Checks that each mistake in tests/compile_fail/ gets its message first, and that its corrected form compiles.

Usage: compile_fail.py BUILD_FOLDER FILE..., with paths below tests/."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grouping
from project import ROOT, capture, compiler, flags_of_tests, in_parallel

EXPECTED = re.compile(r"^// expect-error:\s*(.*\S)", re.MULTILINE)
ERROR = re.compile(r"^\S.*?: (?:fatal )?error: (.*)", re.MULTILINE)
RUNAWAY = re.compile(r"stack nearly exhausted|instantiation (?:depth exceeds|exceeded) maximum")
MISTAKES_PER_UNIT = 40
# GCC says where it is before an error, unless it is still in the same place. Clang does so afterwards, in notes.
GCC_PLACE = re.compile(r": (?:In (?!file)\w|At global scope)")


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


def first_errors(output: str, sources: Sequence[Path], is_gcc: bool) -> dict[Path | None, str]:
    """The first error that each of the sources in one unit caused, and under `None` the first that none of them did."""

    def named_in(lines: Iterable[str]) -> Path | None:
        return next((source for line in lines for source in sources if line.startswith(f"{ROOT / source}:")), None)

    lines = output.splitlines()
    errors = [number for number, line in enumerate(lines) if ERROR.match(line)]
    found: dict[Path | None, str] = {}
    cause = None
    for previous, number, following in zip([-1, *errors], errors, [*errors[1:], len(lines)]):
        places = [place for place in range(previous + 1, number) if GCC_PLACE.search(lines[place])]
        if not is_gcc:
            has_moved = any(": note: in instantiation" in line for line in lines[number:following])
            cause = named_in(lines[number:following]) or (None if has_moved else cause)
        else:
            cause = named_in(lines[min(places, default=number) : number + 1]) or (None if places else cause)
        found.setdefault(cause, lines[number])
    return found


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


def check_mistake(checker: Checker, source: Path, *extra: str) -> str:
    return judge((ROOT / source).read_text(encoding="utf-8"), *checker.check(source, "-Wfatal-errors", *extra))


def check_mistakes(checker: Checker, group: Sequence[Path], *extra: str) -> dict[Path, str]:
    """Compiles the mistakes together, and alone only those that do not get their message there."""
    is_gcc = checker.name != "clang"
    with tempfile.TemporaryDirectory() as scratch:
        unit = grouping.combine(group, Path(scratch) / "mistakes.cpp")
        limits = ["-ftemplate-backtrace-limit=0", "-fmax-errors=0" if is_gcc else "-ferror-limit=0"]
        output = checker.check(unit, *limits, *extra)[1]
    errors = first_errors(output, group, is_gcc)

    def verdict(source: Path) -> str:
        if RUNAWAY.search(output):
            return "A template recursed without end in this file's group. Stop it after its static_assert."
        if None not in errors and not judge((ROOT / source).read_text(encoding="utf-8"), 1, errors.get(source, "")):
            return ""
        return check_mistake(checker, source, *extra)

    return {source: verdict(source) for source in group}


def check_controls(checker: Checker, group: Sequence[Path]) -> dict[Path, str]:
    """Compiles the corrected forms together, and one by one only if that fails."""
    with tempfile.TemporaryDirectory() as scratch:
        status, output = checker.check(grouping.combine(group, Path(scratch) / "controls.cpp"), "-DCORRECTED")
    if status == 0 and not output:
        return dict.fromkeys(group, "")
    if len(group) == 1:
        return {group[0]: f"With -DCORRECTED it must compile without a warning.\n{output}"}
    return {source: check_controls(checker, [source])[source] for source in group}


def run_with(checker: Checker, sources: Sequence[Path]) -> dict[str, str]:
    groups = grouping.split(sources, MISTAKES_PER_UNIT)
    jobs = [partial(check, checker, group) for check in (check_mistakes, check_controls) for group in groups]
    verdicts = list(in_parallel(lambda job: job(), jobs))
    return {f"{source} ({checker.name})": "".join(part.get(source, "") for part in verdicts) for source in sources}


def main(folder: str, *names: str) -> None:
    """Prints a line of TAP for each check. Files without LibTorch are cheap, so both compilers see them."""
    sources = [Path("tests", name) for name in names]
    heavy = [source for source in sources if grouping.needs_libtorch(source)]
    light = [source for source in sources if source not in heavy]
    program, *flags = flags_of_tests(Path(folder))
    problems = run_with(Checker("clang" if "clang" in program else "gcc", flags, Path(folder), program), heavy)
    for name in ("clang", "gcc"):
        problems |= run_with(Checker(name, flags_without_libtorch(), ROOT), light)
    print(f"1..{len(problems)}")
    for number, (name, problem) in enumerate(problems.items(), 1):
        print(f"{'not ' * bool(problem)}ok {number} - {name}")
        print(problem, end="", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
