"""./dev bench"""

import subprocess
import sys
from pathlib import Path

import fashion_mnist
import mlflow_server
from project import ROOT, build, files


def command(name: str) -> list[str | Path]:
    """A benchmark that has a Python script of its name is run by that script. A folder needs no build."""
    if scripts := files(f"bench/{name}/{name}.py"):
        return [sys.executable, scripts[0]]
    program = ROOT / "build/release/bench" / name
    drivers = files(f"bench/{name}.py")
    return [sys.executable, drivers[0], program] if drivers else [program]


def run_on_gpu(flags: list[str]) -> int:
    if not build("release-cuda", "bench/gpu_training"):
        return 1
    return subprocess.run([ROOT / "build/release-cuda/bench/gpu_training", *flags], check=False).returncode


def main(flags: list[str]) -> int:
    if "--cuda" in flags:
        return run_on_gpu([flag for flag in flags if flag != "--cuda"])
    programs = [source.stem for source in files("bench/*.cpp")]
    names = programs + [script.stem for script in files("bench/*/*.py") if script.stem == script.parent.name]
    if flags and not flags[0].startswith("-"):
        name = Path(flags.pop(0)).stem
        if name not in names:
            sys.exit(f"dev: there is no benchmark '{name}'. Choose from: {', '.join(names)}.")
        names = [name]
    if not names:
        sys.exit("dev: bench/ holds no benchmark.")
    fashion_mnist.provide()
    targets = [f"bench/{name}" for name in names if name in programs]
    if targets and not build("release", *targets):
        return 1
    statuses = [subprocess.run([*command(name), *flags], check=False).returncode for name in names]
    failed = sum(status != 0 for status in statuses)
    print(f"{len(names) - failed} passed, {failed} failed", file=sys.stderr)  # stdout may be JSON
    return int(failed > 0)


if __name__ == "__main__":
    with mlflow_server.serving():
        sys.exit(main(sys.argv[1:]))
