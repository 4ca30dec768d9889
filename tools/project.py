"""What the tools share: the project's files, its build folders and running jobs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from grouping import stands_alone

ROOT = Path(__file__).resolve().parent.parent
# What a program links if it includes the public header of that name.
EXTRA_LIBRARIES = {"config": "-lyaml-cpp", "files": "-larrow -lzip", "mlflow": "-lcurl"}
MEMORY_PER_JOB = 2 << 30


def job_count() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    allowed = min(len(os.sched_getaffinity(0)), memory // MEMORY_PER_JOB)
    return max(1, int(os.environ.get("FULMEN_JOBS") or allowed))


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
    return files(*(f"{folder}/**/*.{suffix}" for folder in ("include", "src", "tests", "examples", "bench")))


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


@dataclass(frozen=True)
class Sanitizer:
    """Clang's flags for a sanitizer, and the options of its runtime. Any report ends the program as a failure."""

    name: str
    checks: tuple[str, ...]
    options: dict[str, str]

    @property
    def flags(self) -> list[str]:
        return [*self.checks, "-fno-sanitize-recover=all", "-fno-omit-frame-pointer", "-gline-tables-only"]

    def environment(self) -> dict[str, str]:
        """The user's own options come last, and so win."""
        return {variable: f"{ours}:{os.environ.get(variable, '')}" for variable, ours in self.options.items()}


ADDRESS = Sanitizer(
    "asan",
    ("-fsanitize=address,undefined", "-D_GLIBCXX_ASSERTIONS"),
    {
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "LSAN_OPTIONS": f"suppressions='{ROOT}/tools/leaks.supp':print_suppressions=0",
    },
)
# LibTorch and OpenMP are not instrumented, so TSan would see their accesses through libc but not their atomics.
# Archer tells it when OpenMP's threads start and join. conda-forge has renamed it, so that it loads only on request.
THREAD = Sanitizer(
    "tsan",
    ("-fsanitize=thread",),
    {
        "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
        "OMP_TOOL_LIBRARIES": f"{os.environ.get('CONDA_PREFIX', '')}/lib/libarcher.so.bak",
    },
)


@dataclass(frozen=True)
class Build:
    """A Meson build folder under build/."""

    name: str
    compiler: str
    options: tuple[str, ...]

    @staticmethod
    def for_tests(compiler: str = "clang") -> "Build":
        options = ("-Doptimization=0", "-Dwerror=true", "-Dauto_features=enabled")
        return Build(f"test-{compiler}", compiler, options)

    @staticmethod
    def sanitized(sanitizer: Sanitizer) -> "Build":
        flags = " ".join(sanitizer.flags)
        options = ("-Doptimization=0", "-Dauto_features=disabled", "-Dtests=enabled", "-Db_lundef=false")
        return Build(f"test-{sanitizer.name}", "clang", (*options, f"-Dcpp_args={flags}", f"-Dcpp_link_args={flags}"))

    @staticmethod
    def optimized(feature: str) -> "Build":
        werror = "true" if os.environ.get("CI") else "false"
        options = ("-Db_ndebug=true", f"-Dwerror={werror}", "-Dauto_features=disabled", f"-D{feature}=enabled")
        return Build(feature, "gcc", options)

    def with_cuda(self) -> "Build":
        """The same against the LibTorch that `dev` has found for GPUs, whose own headers may give warnings."""
        options = [option for option in self.options if not option.startswith(("-Dwerror", "-Dauto_"))]
        wanted = ["-Dtests=enabled"] * ("-Dauto_features=enabled" in self.options)
        nccl = f"-Drequire_nccl={'true' if wanted else 'false'}"  # only the tests need CUDA's headers
        libtorch = f"-Dlibtorch={os.environ['FULMEN_CUDA_LIBTORCH']}"
        return Build(f"{self.name}-cuda", self.compiler, (*options, *wanted, libtorch, nccl))

    @property
    def folder(self) -> Path:
        return ROOT / "build" / self.name

    def configure(self) -> None:
        """Runs Meson if the options or the list of sources changed, and starts afresh if a location did."""
        stamp = self.folder / "configured.json"
        places = [str(ROOT), compiler(self.compiler)]
        sources = {str(source): stands_alone(source) for source in cpp_files("cpp")}
        wanted = {"places": places, "options": list(self.options), "sources": sources}
        present = json.loads(stamp.read_text()) if stamp.exists() else {}
        if present == wanted:
            return
        if present.get("places") != places:
            shutil.rmtree(self.folder, ignore_errors=True)
        setup = ["meson", "setup", "--reconfigure", "--fatal-meson-warnings", *self.options, str(self.folder)]
        status, output = capture(
            ["env", f"CXX={'ccache ' * bool(shutil.which('ccache'))}{compiler(self.compiler)}", *setup]
        )
        if status != 0:
            sys.exit(output)
        stamp.write_text(json.dumps(wanted))

    def make(self, targets: Sequence[str]) -> bool:
        if not targets:
            return True
        self.configure()
        ninja = ["ninja", "-C", str(self.folder), "-k", "0", "-j", str(job_count()), *targets]
        return subprocess.run(ninja, stdout=sys.stderr, check=False).returncode == 0

    @property
    def pch_target(self) -> str:
        return "tests/shared.hpp." + ("pch" if self.compiler == "clang" else "gch")

    def flags(self) -> list[str]:
        """The flags of the LibTorch tests, precompiled header included. Their paths are relative to `folder`."""
        entries = json.loads((self.folder / "compile_commands.json").read_text())
        words = shlex.split(next(entry["command"] for entry in entries if "single_tests" in entry["output"]))
        flags = words[words.index(compiler(self.compiler)) + 1 : words.index("-MD")]
        return [flag for flag in flags if not flag.startswith("-fdiagnostics-color")]
