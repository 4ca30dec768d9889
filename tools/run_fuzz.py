"""./dev fuzz"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from project import ADDRESS, EXTRA_LIBRARIES, ROOT, capture, compiler, files
from tally import Tally

FOLDER = ROOT / "build/fuzz"
ENTRY_POINT = """#include "fuzz/{name}.hpp"
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {{
  fuzz::{name}({{data, size}});
  return 0;
}}
"""
LIMITS = ("-max_len=4096", "-malloc_limit_mb=512", "-rss_limit_mb=3072", "-timeout=120")


def build(name: str) -> tuple[int, str]:
    """Compiles and links apart, since ccache keeps only objects."""
    stem = (FOLDER / name).relative_to(ROOT)
    (FOLDER / f"{name}.cpp").write_text(ENTRY_POINT.format(name=name))
    clang = [compiler("clang"), *ADDRESS.flags, "-fsanitize=fuzzer", "-O1", "-Qunused-arguments"]
    headers, libraries = (shlex.split(capture(["pkg-config", kind, "fulmen"])[1]) for kind in ("--cflags", "--libs"))
    libraries += " ".join(EXTRA_LIBRARIES.values()).split()
    sources = ["-std=c++20", "-Iinclude", "-Itests", "-Iexamples", *headers, "-MD", "-c", f"{stem}.cpp"]
    status, output = capture(["ccache", *clang, *sources, "-o", f"{stem}.o"])
    return (status, output) if status != 0 else capture([*clang, f"{stem}.o", *libraries, "-lz", "-o", stem])


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(name: str, seconds: int) -> int:
    """Time is the processor's, so that a busy machine fuzzes as much as an idle one."""
    corpus = FOLDER / f"{name}-corpus"
    corpus.mkdir(exist_ok=True)
    command = [str(FOLDER / name), str(corpus), f"tests/fuzz/cases/{name}", *LIMITS, "-print_final_stats=1"]
    command += [f"-artifact_prefix={FOLDER}/{name}-", *(f"-dict={path}" for path in files(f"tests/fuzz/{name}.dict"))]
    with tempfile.TemporaryDirectory() as scratch:
        environment = ADDRESS.environment() | {"OMP_NUM_THREADS": "1", "TMPDIR": scratch}
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | environment) as fuzzer:
            while fuzzer.poll() is None and processor_seconds(fuzzer.pid) < seconds:
                time.sleep(0.5)
            fuzzer.send_signal(signal.SIGUSR1)  # libFuzzer's request to end in good order
    return fuzzer.returncode


def main() -> int:
    names = [folder.name for folder in files("tests/fuzz/cases/*")]
    parser = argparse.ArgumentParser(prog="./dev fuzz")
    parser.add_argument("name", nargs="?", choices=names, help="the parser to fuzz (default: each in turn)")
    parser.add_argument("--seconds", type=int, default=60, help="processor time for each (default: 60)")
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    tally = Tally()
    for name in [arguments.name] if arguments.name else names:
        print(f"dev: building the fuzzer for {name}", file=sys.stderr)
        status, output = build(name)
        if status == 0:
            status = fuzz(name, arguments.seconds)
            output = f"Mend the fault, then keep the input that libFuzzer wrote in tests/fuzz/cases/{name}/. "
        tally.record_command(name, (status, output))
    return tally.close()


if __name__ == "__main__":
    sys.exit(main())
