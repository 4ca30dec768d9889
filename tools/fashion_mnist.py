"""Finds or fetches Fashion-MNIST, by Xiao, Rasul and Vollgraf (Zalando Research, 2017, MIT licence)."""

import fcntl
import gzip
import hashlib
import http.client
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zlib
from pathlib import Path

PACKAGE = "dataset-fashion-mnist"
INSTALLED = Path("/usr/share/datasets/fashion-mnist")
DOWNLOAD = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
# Of the contents, since Debian compresses the files anew.
SHA256 = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
MAX_BYTES = 64 << 20
FAILURES = (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException, subprocess.SubprocessError)


def from_debian(scratch: Path) -> Path:
    """Unpacks the package using package lists of its own, so it needs no root and changes nothing."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    # One unreachable source fails the update, though the others may hold the package.
    subprocess.run([*apt, "update"], capture_output=True, check=False, timeout=300)
    if subprocess.run([*apt, "download", PACKAGE], cwd=scratch, capture_output=True, check=False).returncode != 0:
        raise OSError(f"apt-get could not download {PACKAGE}")
    subprocess.run(["dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch], check=True)
    return scratch / INSTALLED.relative_to("/")


def from_authors(scratch: Path) -> Path:
    for name in SHA256:
        with urllib.request.urlopen(f"{os.environ.get('FASHION_MNIST_URL', DOWNLOAD)}/{name}", timeout=60) as reply:
            (scratch / name).write_bytes(reply.read(MAX_BYTES))
    return scratch


def verify(folder: Path) -> None:
    for name, expected in SHA256.items():
        with gzip.open(folder / name) as file:
            if hashlib.sha256(file.read(MAX_BYTES)).hexdigest() != expected:
                raise ValueError(f"{name} has the wrong checksum")


def is_complete(folder: Path) -> bool:
    return all((folder / name).is_file() for name in SHA256)


def fetch(destination: Path) -> None:
    """The folder appears whole and verified, or not at all."""
    problems = []
    for route in (from_debian, from_authors):
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            try:
                (work := Path(scratch) / "work").mkdir()
                verify(folder := route(work))
            except FAILURES as error:
                problems.append(f"  {route.__name__.replace('_', ' ')}: {error}\n")
                continue
            shutil.rmtree(destination, ignore_errors=True)
            folder.rename(destination)
            return
    sys.exit(f"dev: could not get Fashion-MNIST.\n{''.join(problems)}Set FASHION_MNIST_DIR to a folder that has it.")


def provide() -> None:
    """Sets FASHION_MNIST_DIR, unless the user has."""
    if os.environ.get("FASHION_MNIST_DIR"):
        os.environ["FASHION_MNIST_DIR"] = os.path.abspath(os.environ["FASHION_MNIST_DIR"])
        return
    cached = Path(os.environ["FULMEN_CACHE"]) / "fashion-mnist"
    folder = INSTALLED if is_complete(INSTALLED) else cached
    with cached.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_complete(folder):
            print(f"dev: fetching Fashion-MNIST (Zalando Research, MIT licence) into {folder}", file=sys.stderr)
            fetch(folder)
    os.environ["FASHION_MNIST_DIR"] = str(folder)


if __name__ == "__main__":
    provide()
    print(os.environ["FASHION_MNIST_DIR"])
