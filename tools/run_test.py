"""./dev test"""

import argparse
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import compile_fail
import fashion_mnist
import mlflow_server
from project import ADDRESS, ROOT, THREAD, Build, capture, files, in_parallel, job_count
from tally import Tally

EXAMPLES = Path("examples/smoke.txt")


def run_catch2(program: Path, tally: Tally) -> None:
    """Runs a share of the test cases on each core, and counts them from Catch2's report."""

    def run_shard(index: int) -> tuple[int, str, dict[str, str]]:
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch) / "report.xml"
            shard = ["--order=decl", f"--shard-count={job_count()}", f"--shard-index={index}"]
            reporters = ["--reporter=console", f"--reporter=xml::out={report}"]
            status, output = capture([program, *shard, *reporters, "--allow-running-no-tests", "--warn=NoAssertions"])
            try:
                totals = ElementTree.parse(report).find("OverallResultsCases")
            except (OSError, ElementTree.ParseError):
                totals = None
            return status, output, {} if totals is None else totals.attrib

    for status, output, totals in in_parallel(run_shard, range(job_count())):
        failed = int(totals.get("failures", 0))
        tally.passed += int(totals.get("successes", 0))
        tally.failed += failed
        tally.skipped += int(totals.get("skips", 0))
        if failed > 0 or int(totals.get("skips", 0)) > 0:
            print(output, flush=True)
        if failed == 0 and (status != 0 or not totals):
            tally.record(program.name, f"{output}It ended early or badly (exit status {status}).")


def run_programs(build: Build, targets: list[str], tally: Tally) -> None:
    if not build.make(targets):
        tally.record(", ".join(targets), "It did not build.")
        return
    for target in targets:
        run_catch2(build.folder / target, tally)


def run_scripts(scripts: list[Path], tally: Tally) -> None:
    """Two at a time, with half of the jobs each, since the long ones often wait for a single compiler."""
    lanes = 2 if len(scripts) > 1 and job_count() > 1 else 1
    python = ["env", f"FULMEN_JOBS={job_count() // lanes}", f"PYTHONPATH={ROOT}/tools", sys.executable]
    results = in_parallel(lambda script: capture([*python, script], seconds=2400), scripts, lanes)
    for script, result in zip(scripts, results):
        tally.record_command(script, result)
        tally.skipped += sum(map(int, re.findall(r"\bskipped=(\d+)", result[1])))


def run_released(build: Build, programs: list[Path], tally: Tally) -> None:
    if programs and not build.make(["tests/released_programs"]):
        tally.record("The programs of earlier releases", "They did not build.")
        return
    for program in programs:
        with tempfile.TemporaryDirectory() as scratch:
            result = capture([build.folder / "tests/released_programs", program], Path(scratch), seconds=300)
        tally.record_command(program, result)


def run_examples(build: Build, tally: Tally) -> None:
    commands = [words for line in (ROOT / EXAMPLES).read_text().splitlines() if (words := shlex.split(line, True))]
    names = [source.stem for source in files("examples/*.cpp")]
    if not build.make([f"examples/{name}" for name in names]):
        tally.record("examples", "They did not build.")
        return
    for name in names:
        if not any(name in words for words in commands):
            tally.record(name, f"{EXAMPLES} has no line for this example.")
    fashion_mnist.provide()
    programs = {name: str(build.folder / "examples" / name) for name in names}
    programs |= {
        str(path): str(ROOT / path) for path in files("examples/*.conf", "examples/*.yaml", "tests/examples/*.sh")
    }

    def run(words: list[str]) -> tuple[int, str]:
        with tempfile.TemporaryDirectory() as scratch:
            return capture([programs.get(word, word) for word in words], Path(scratch), seconds=300)

    for words, result in zip(commands, in_parallel(run, commands)):
        tally.record_command(shlex.join(words), result)


def present_name(choice: str, tests: list[Path]) -> str:
    """The folders and files of release 0.1.0 keep their names."""
    table = (ROOT / "tests/meson.build").read_text(encoding="utf-8").partition("earlier_names = {")[2].partition("}")[0]
    folders = dict(re.findall(r"'(\w+)': '([\w/]+)'", table))
    folder, _, name = choice.removeprefix("tests/").partition("/")
    if folder not in folders:
        return choice
    return next((str(test) for test in tests if test.name == name), choice) if name else folders[folder]


def select(choice: str, tests: list[Path]) -> Path:
    """The file or suite that the user means, relative to the root."""
    choice = present_name(choice, tests)
    known = {*tests, Path("tests/examples"), *(folder for test in tests for folder in test.parents[:-1])}
    for path in (Path("tests", choice), Path(os.path.relpath(Path(choice).resolve(), ROOT)), Path(choice)):
        if path in known:
            return path
    suites = sorted(path.name for path in known if len(path.parts) == 2 and not path.suffix)
    sys.exit(f"dev: '{choice}' is neither a test file nor a suite. The suites are: {', '.join(suites)}.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev test")
    parser.add_argument("choice", nargs="?", default="", help="a folder of tests/, or the path of one test file")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--gcc", action="store_true", help="build with GCC, which is slower, in place of Clang")
    modes.add_argument("--cuda", action="store_true", help="run only the tests of devices, on real GPUs")
    for sanitizer, what in ((ADDRESS, "ASan and UBSan"), (THREAD, "TSan")):
        text = f"run only the Catch2 tests, under {what}"
        modes.add_argument(f"--{sanitizer.name}", action="store_const", const=sanitizer, dest="sanitizer", help=text)
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the cores are busy with other shards
    if cases := os.environ.get("FULMEN_LIGHTNING_CASES"):
        os.environ["FULMEN_LIGHTNING_CASES"] = os.path.abspath(cases)  # tests run in the root

    programs = files("tests/**/*_unit.cpp", "tests/**/*_test.cpp", "tests/**/*_device.cpp")
    mistakes = files("tests/compile_fail/*.cpp")
    scripts = files("tests/*/*_test.py")
    released = files("tests/released/*/*.cpp")
    chosen = select(arguments.choice, programs + mistakes + scripts + released)
    build, tally = Build.for_tests("gcc" if arguments.gcc else "clang"), Tally()
    if arguments.cuda:
        build = Build.for_tests("gcc").with_cuda()
        chosen = chosen if arguments.choice else Path("tests/devices")
    if arguments.sanitizer:
        build = Build.sanitized(arguments.sanitizer)
        os.environ.update(arguments.sanitizer.environment())

    if chosen == Path("tests"):
        run_programs(build, ["tests/all_units", "tests/all_tests", "tests/all_devices"], tally)
    elif any(source.is_relative_to(chosen) for source in programs):
        run_programs(build, ["tests/only_" + re.sub(r"\W", "_", str(chosen.relative_to("tests")))], tally)
    if arguments.sanitizer or arguments.cuda:
        return tally.close()
    compile_fail.run(build, [source for source in mistakes if source.is_relative_to(chosen)], tally)
    run_released(build, [source for source in released if source.is_relative_to(chosen)], tally)
    run_scripts([script for script in scripts if script.is_relative_to(chosen)], tally)
    if Path("tests/examples").is_relative_to(chosen):
        run_examples(build, tally)
    return tally.close()


if __name__ == "__main__":
    with mlflow_server.serving():
        sys.exit(main())
