"""Prints LibTorch's folder, then a line of the flags that it needs. Usage: find_libtorch.py [FOLDER]"""

import importlib.util
import os
import sys
from pathlib import Path


def candidates() -> list[Path]:
    folders = [Path(prefix)] if (prefix := os.environ.get("CONDA_PREFIX")) else []
    if (package := importlib.util.find_spec("torch")) and package.origin:
        folders.append(Path(package.origin).parent)
    return folders


def holds_libtorch(folder: Path) -> bool:
    return (folder / "include/torch/csrc/api/include/torch/torch.h").exists() and any(folder.glob("lib/libc10.*"))


def flags(folder: Path) -> list[str]:
    core = folder / "lib/libc10.so"
    # The exported names tell which std::string LibTorch was built with.
    old_abi = core.exists() and b"__cxx1112basic_string" not in core.read_bytes()
    # Wheels bundle fmt's headers, which may hide those of the installed libfmt.
    bundled_fmt = (folder / "include/fmt").exists() and not any(folder.glob("lib/libfmt.*"))
    return ["-D_GLIBCXX_USE_CXX11_ABI=0"] * old_abi + ["-DFMT_HEADER_ONLY"] * (old_abi or bundled_fmt)


def main(given: str = "") -> None:
    found = next(filter(holds_libtorch, [Path(given).expanduser()] if given else candidates()), None)
    if found is None:
        sys.exit(
            f"LibTorch is not in {given or 'the active conda prefix or among the packages of python3'}. "
            "Set -Dlibtorch to the absolute path of the folder with its include/ and lib/."
        )
    print(found.absolute())
    print(*flags(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
