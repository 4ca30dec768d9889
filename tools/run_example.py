"""./dev run"""

import os
import sys

import fashion_mnist
from project import Build


def needs_data(flags: list[str]) -> bool:
    return not any(flag.split("=")[0] in ("--data", "--help", "-h") for flag in flags)


def main(flags: list[str]) -> None:
    if needs_data(flags):
        fashion_mnist.provide()
    build = Build.optimized("examples")
    if "FULMEN_CUDA_LIBTORCH" in os.environ:
        build = build.with_cuda()
    if not build.make(["examples/fashion_mnist"]):
        sys.exit(1)
    program = build.folder / "examples/fashion_mnist"
    os.execv(program, [str(program), *flags])


if __name__ == "__main__":
    main(sys.argv[1:])
