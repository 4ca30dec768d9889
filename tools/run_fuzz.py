"""./dev fuzz"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from project import ROOT, build, files, report

FOLDER = ROOT / "build/fuzz"
LIMITS = ("-max_len=4096", "-malloc_limit_mb=512", "-rss_limit_mb=3072", "-timeout=120")


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(name: str, seconds: int) -> int:
    """Time is the processor's, so that a busy machine fuzzes as much as an idle one."""
    corpus = FOLDER / f"{name}-corpus"
    corpus.mkdir(exist_ok=True)
    command = [
        str(FOLDER / f"tests/fuzz_{name}"),
        str(corpus),
        f"tests/fuzz/cases/{name}",
        *LIMITS,
        "-print_final_stats=1",
    ]
    command += [f"-artifact_prefix={FOLDER}/{name}-", *(f"-dict={path}" for path in files(f"tests/fuzz/{name}.dict"))]
    with tempfile.TemporaryDirectory() as scratch:
        environment = {"UBSAN_OPTIONS": "print_stacktrace=1", "OMP_NUM_THREADS": "1", "TMPDIR": scratch}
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
    passed = True
    for name in [arguments.name] if arguments.name else names:
        advice = f"Mend the fault, then keep the input that libFuzzer wrote in tests/fuzz/cases/{name}/."
        passed &= build("fuzz", f"tests/fuzz_{name}") and report(name, advice if fuzz(name, arguments.seconds) else "")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
