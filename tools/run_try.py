"""./dev try: builds one file on a precompiled header and the checkout's archive, and runs it."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

from grouping import INCLUDE
from project import ROOT, compiler, job_count

OPTIONAL_HEADERS = [
    "activations",
    "capture",
    "compile",
    "config",
    "distributed",
    "export_c",
    "exported_module",
    "files",
    "ipu",
    "mlflow",
    "onnx",
    "script_module",
    "weights",
]
# What a program links if it includes the public header of that name.
EXTRA_LIBRARIES = {"config": "-lyaml-cpp", "files": "-larrow", "mlflow": "-lcurl"}
RULES = """rule compile
  command = {compiler} {flags} $own -MD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
  description = $what
rule link
  command = {compiler} $in -o $out -fuse-ld=lld -Wl,--gc-sections {libraries}
  description = linking
build {header}.pch: compile {header}
  own = -fpch-instantiate-templates
  what = precompiling the headers (once)
build {program}.o: compile {source} | {header}.pch
  own = -include-pch {header}.pch
  what = compiling
build {program}: link {program}.o | {archive}
"""


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def for_ninja(path: Path) -> str:
    return "".join(f"${letter}" if letter in "$ :" else letter for letter in str(path))


def package(question: str, name: str = "fulmen") -> str:
    return subprocess.check_output(["pkg-config", question, name], text=True).strip()


def precompiled(source: Path) -> str:
    """The usual headers, and whichever others of fulmen's the file includes."""
    names = {name for _, name in INCLUDE.findall(source.read_text(encoding="utf-8", errors="replace"))}
    others = [f"fulmen/{each}.hpp" for each in OPTIONAL_HEADERS]
    return "".join(f"#include <{name}>\n" for name in ["fulmen/precompiled.hpp", *filter(names.__contains__, others)])


def build(source: Path) -> Path | None:
    folder = ROOT / "build/try"
    folder.mkdir(parents=True, exist_ok=True)
    includes = precompiled(source)
    header, program = folder / f"{digest(includes)}.hpp", folder / digest(str(source))
    libraries = [flags for name, flags in EXTRA_LIBRARIES.items() if f"fulmen/{name}.hpp" in includes]
    if "fulmen/onnx.hpp" in includes:
        libraries.append(f"-lonnx -lonnx_proto {package('--libs', 'protobuf')}")
    rules = RULES.format(
        compiler=shlex.quote(compiler("clang")),
        flags=f"-std=c++20 -O2 -fdiagnostics-color {package('--cflags')}",
        libraries=" ".join([package("--libs"), *libraries]),
        archive=for_ninja(ROOT / "build/release/include/fulmen/libfulmen.a"),
        header=header.name,
        source=for_ninja(source),
        program=program.name,
    )
    with open(folder / "lock", "w", encoding="utf-8") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not header.exists():
            header.write_text(includes, encoding="utf-8")
        (folder / "build.ninja").write_bytes(os.fsencode(rules))
        ninja = subprocess.run(["ninja", "-j", str(job_count())], cwd=folder, stdout=sys.stderr, check=False)
    return program if ninja.returncode == 0 else None


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit("dev: try needs a C++ file, as in: ./dev try examples/first.cpp")
    source = Path(arguments[0])
    if not source.is_file() or source.suffix not in (".cpp", ".cc", ".cxx"):
        sys.exit(f"dev: {arguments[0]!r} is no C++ file. Give the path of one that ends in .cpp.")
    if not set(str(source.resolve())).isdisjoint("\n|"):
        sys.exit("dev: Ninja cannot build a file with '|' or a line break in its path. Rename it.")
    if (program := build(source.resolve())) is None:
        sys.exit(1)
    os.execv(program, [str(program), *arguments[1:]])


if __name__ == "__main__":
    main(sys.argv[1:])
