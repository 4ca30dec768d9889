"""A contender of comparison.py: a process that trains an epoch when asked, and answers with a line of JSON."""

import contextlib
import json
import os
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any

Answer = dict[str, Any]


class Contender:
    def __init__(self, command: list[str], threads: int) -> None:
        limits = {
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, env=os.environ | limits
        )
        self.ran = True
        self.start = self.answer()
        self.turns: list[Answer] = []
        self.peak_mebibytes = float("nan")
        with contextlib.suppress(OSError):  # the peak is to be that of training, not of making the data
            Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def answer(self) -> Answer:
        assert self.process.stdout
        line = self.process.stdout.readline()
        self.ran = bool(line)
        return dict(json.loads(line)) if line else {}

    def take_turn(self) -> None:
        if self.ran:
            print(file=self.process.stdin, flush=True)
            self.turns.append(self.answer())

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            if peak := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text()):
                self.peak_mebibytes = int(peak[1]) / 1024
        self.process.communicate()
        self.ran &= self.process.returncode == 0

    def median(self, key: str) -> float:
        """JSON has no NaN, so C++ sends null for it."""
        return statistics.median(float("nan") if turn[key] is None else float(turn[key]) for turn in self.turns)

    @property
    def microseconds(self) -> float:
        return self.median("microseconds")


Column = dict[str, Contender]  # those of one workload
