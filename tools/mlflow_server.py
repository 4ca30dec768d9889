"""A real MLflow server on loopback, for the tests and benchmarks that FULMEN_MLFLOW_URI tells of it.

Usage: mlflow_server.py COMMAND..., which runs the command beside the server."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def await_port(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(0.2)


@contextmanager
def serving() -> Iterator[None]:
    """Starts it if FULMEN_MLFLOW_PYTHON names a Python that has MLflow."""
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        del os.environ[name]  # or tests would log to the user's own server
    os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))
    if not (python := os.environ.get("FULMEN_MLFLOW_PYTHON")):
        yield
        return
    port = free_port()
    with tempfile.TemporaryDirectory() as store, open(Path(store) / "log", "wb") as log:
        command = [python, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
        command += ["--backend-store-uri=sqlite:///mlflow.db", "--allowed-hosts=127.0.0.1:*"]
        variables = os.environ | QUIET | {"PATH": f"{Path(python).parent}:{os.environ['PATH']}"}
        server = subprocess.Popen(command, cwd=store, env=variables, stdout=log, stderr=log, start_new_session=True)
        os.environ["FULMEN_MLFLOW_URI"] = f"http://127.0.0.1:{port}"
        try:
            await_port(server, port)
            yield
        finally:
            if server.poll() is not None:
                print("The MLflow server ended early:\n" + Path(log.name).read_text(errors="replace"))
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


if __name__ == "__main__":
    with serving():
        sys.exit(subprocess.run(sys.argv[1:], check=False).returncode)
