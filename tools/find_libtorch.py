"""Prints LibTorch's folder, then its compiler flags between tabs, and its further libraries.

Usage: find_libtorch.py [FOLDER]"""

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


def cuda_headers(folder: Path) -> list[Path]:
    """The folders with all that NCCL's process group includes, or none. They are conda's, pip's or a toolkit's."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    places = [
        *folder.glob("targets/*/include"),
        folder / "include",
        *sorted(folder.parent.glob("nvidia/*/include")),
        folder.parent / "triton/backends/nvidia/include",  # the only wheel of PyTorch's that has crt/
        toolkit / "include",
        Path("/usr/include"),
    ]
    places += [place / "cccl" for place in places]  # where CUDA 13 has nv/
    names = ["cuda_runtime.h", "crt/host_config.h", "cublas_v2.h", "cusparse.h", "cusolverDn.h", "nv/target", "nccl.h"]
    found = [next((place for place in places if (place / name).exists()), None) for name in names]
    has_all = None not in found and (folder / "lib/libtorch_cuda.so").exists()
    return [place for place in places if place in found] if has_all else []


def main(given: str = "") -> None:
    found = next(filter(holds_libtorch, [Path(given).expanduser()] if given else candidates()), None)
    if found is None:
        sys.exit(
            f"LibTorch is not in {given or 'the active conda prefix or among the packages of python3'}. "
            "Set -Dlibtorch to the absolute path of the folder with its include/ and lib/."
        )
    print(found.absolute())
    headers = cuda_headers(found.absolute())
    # /usr/include is searched anyway, and naming it would break the C++ library's #include_next.
    includes = [f"-isystem{place}" for place in headers if place != Path("/usr/include")]
    print(*flags(found), *(["-DFULMEN_NCCL", *includes] if headers else []), sep="\t")
    print("torch_cuda c10_cuda" if headers else "")


if __name__ == "__main__":
    main(*sys.argv[1:])
