"""What the tools share: the project's files, its build folders and running jobs."""

import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def job_count() -> int:
    return int(os.environ.get("FULMEN_JOBS") or 1)


def in_parallel[T, R](work: Callable[[T], R], items: Iterable[T], jobs: int | None = None) -> Iterator[R]:
    pool = ThreadPoolExecutor(jobs or job_count())
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)


def files(*patterns: str) -> list[Path]:
    """The matching files, relative to the root."""
    return sorted({path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern)})


def cpp_files(suffix: str = "[chi]pp") -> list[Path]:
    return files(*(f"{folder}/**/*.{suffix}" for folder in ("include", "tests", "examples", "bench")))


def python_files() -> list[Path]:
    return files(*(f"{folder}/**/*.py" for folder in ("tools", "tests", "examples", "bench")))


def capture(command: Sequence[str | Path], cwd: Path = ROOT, seconds: int = 1200) -> tuple[int, str]:
    """Runs a command, and returns its exit status and all that it printed."""
    limited = ["timeout", "--foreground", "--verbose", "--kill-after=10", str(seconds), *command]
    done = subprocess.run(
        limited, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    return done.returncode, done.stdout.decode(errors="replace")


def compiler(name: str) -> str:
    return os.environ["CXX"] if name == "gcc" else f"{os.environ['CONDA_PREFIX']}/bin/clang++"


def build(name: str, *targets: str) -> bool:
    """Builds Ninja's targets in build/NAME."""
    environment = {} if name.endswith("-cuda") else {"FULMEN_ENV": os.environ["CONDA_PREFIX"]}
    return (
        subprocess.run([ROOT / "dev", "build", name, *targets], env=os.environ | environment, check=False).returncode
        == 0
    )


def flags_of_tests(folder: Path) -> list[str]:
    """The tests' compiler and its flags, precompiled header included. Their paths are relative to the build folder."""
    entries = json.loads((folder / "compile_commands.json").read_text())
    words = shlex.split(next(entry["command"] for entry in entries if "all_devices" in entry["output"]))
    words = words[words[0].endswith("ccache") : words.index("-MD")]
    return [word for word in words if not word.startswith("-fdiagnostics-color")]


def report(name: object, problem: str) -> bool:
    """Prints the problem, if there is one, and returns whether the check passed."""
    if problem:
        print(f"FAILED {name}\n{problem.rstrip()}\n", flush=True)
    return not problem


def problem_of(result: tuple[int, str]) -> str:
    status, output = result
    return f"{output}(exit status {status})" if status != 0 else ""
