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
        if failed > 0 or int(totals.get("skips", 0)) > 0:
            print(output, flush=True)
        if failed == 0 and (status != 0 or not totals):
            tally.record(program.name, f"{output}It ended early or badly (exit status {status}).")


def run_programs(build: Build, targets: list[str], tally: Tally) -> None:
    for target in targets:
        if build.make([target]):
            run_catch2(build.folder / target, tally)
        else:
            tally.record(target, "It did not build.")


def run_scripts(scripts: list[Path], tally: Tally) -> None:
    """Two at a time, with half of the jobs each, since the long ones often wait for a single compiler."""
    lanes = 2 if len(scripts) > 1 and job_count() > 1 else 1
    python = ["env", f"FULMEN_JOBS={job_count() // lanes}", f"PYTHONPATH={ROOT}/tools", sys.executable]
    results = in_parallel(lambda script: capture([*python, script], seconds=2400), scripts, lanes)
    for script, result in zip(scripts, results):
        tally.record_command(script, result)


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
    programs |= {str(path): str(ROOT / path) for path in files("examples/*.conf")}
    for words in commands:
        with tempfile.TemporaryDirectory() as scratch:
            result = capture([programs.get(word, word) for word in words], Path(scratch), seconds=300)
        tally.record_command(shlex.join(words), result)


def select(choice: str, tests: list[Path]) -> Path:
    """The file or suite that the user means, relative to the root."""
    known = {*tests, Path("tests"), Path("tests/examples"), *(Path(*test.parts[:2]) for test in tests)}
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
    for sanitizer, what in ((ADDRESS, "ASan and UBSan"), (THREAD, "TSan")):
        text = f"run only the Catch2 tests, under {what}"
        modes.add_argument(f"--{sanitizer.name}", action="store_const", const=sanitizer, dest="sanitizer", help=text)
    arguments = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the cores are busy with other shards
    if cases := os.environ.get("FULMEN_LIGHTNING_CASES"):
        os.environ["FULMEN_LIGHTNING_CASES"] = os.path.abspath(cases)  # tests run in the root

    programs = files("tests/**/*_unit.cpp", "tests/**/*_test.cpp")
    mistakes = files("tests/compile_fail/*.cpp")
    scripts = files("tests/*/*_test.py")
    chosen = select(arguments.choice, programs + mistakes + scripts)
    build, tally = Build.for_tests("gcc" if arguments.gcc else "clang"), Tally()
    if arguments.sanitizer:
        build = Build.sanitized(arguments.sanitizer)
        os.environ.update(arguments.sanitizer.environment())

    if chosen == Path("tests"):
        kinds = [kind for kind in ("unit", "test") if files(f"tests/**/*_{kind}.cpp")]
        run_programs(build, [f"tests/all_{kind}s" for kind in kinds], tally)
    elif any(source.is_relative_to(chosen) for source in programs):
        run_programs(build, ["tests/only_" + re.sub(r"\W", "_", str(chosen.relative_to("tests")))], tally)
    if arguments.sanitizer:
        return tally.close()
    compile_fail.run(build, [source for source in mistakes if source.is_relative_to(chosen)], tally)
    run_scripts([script for script in scripts if script.is_relative_to(chosen)], tally)
    if Path("tests/examples").is_relative_to(chosen):
        run_examples(build, tally)
    return tally.close()


if __name__ == "__main__":
    sys.exit(main())
