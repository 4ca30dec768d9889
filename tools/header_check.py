"""Checks that each header compiles alone, in a fraction of the time that compiling each from scratch would take.

Each header is precompiled on top of the largest precompiled header that holds only what it includes anyway, directly or
not. So it sees no declaration that it would lack alone, and Clang parses little more than the header itself.
"""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from compile_fail import Checker
from grouping import Header, includes, reach
from project import ROOT, compiler, in_parallel

# Costly sets of other projects' headers, from which many of ours start. Each may build on those before it.
TENSOR = ("ATen/core/Tensor.h",)
OPERATIONS = (*TENSOR, "ATen/Context.h", "ATen/TensorUtils.h")
MODULE = (*OPERATIONS, "torch/nn/module.h")
TEXT = ("fmt/format.h", "filesystem")
FOUNDATIONS = (TEXT, TENSOR, TENSOR + TEXT, OPERATIONS, OPERATIONS + TEXT, MODULE, MODULE + TEXT)
# What LibTorch's headers with these beginnings include by themselves.
IMPLIED = {"ATen/ops/": OPERATIONS, "torch/nn/module": MODULE}


@dataclass(frozen=True)
class Layer:
    """A precompiled header. Its size, which includes that of the layers below, measures the work that it saves."""

    contents: frozenset[Header]
    size: int
    flags: tuple[str, ...]


def contents_of(headers: Sequence[Header]) -> frozenset[Header]:
    named = reach(headers)
    return named.union(*(more for start, more in IMPLIED.items() if any(str(each).startswith(start) for each in named)))


def precompile(clang: Checker, headers: Sequence[Header], layers: Sequence[Layer], scratch: str) -> Layer | str:
    """The new layer, or else the compiler's complaint."""
    contents = contents_of(headers)
    below = max((layer for layer in layers if layer.contents <= contents), key=lambda layer: layer.size)
    source = Path(tempfile.mkdtemp(dir=scratch)) / "alone.hpp"
    source.write_text("".join(f'#include "{header}"\n' for header in headers), encoding="utf-8")
    result = source.with_suffix(".pch")
    status, output = clang.run(*below.flags, "-fpch-instantiate-templates", "-c", source, "-o", result)
    if status != 0 or output:
        return output or f"exit status {status}"
    return Layer(contents, below.size + result.stat().st_size, ("-include-pch", str(result)))


def problems(clang: Checker, headers: Sequence[Path]) -> dict[Path, str]:
    """What is wrong with each header that does not compile alone. The paths are absolute."""
    order = TopologicalSorter({header: sorted(set(headers).intersection(includes(header))) for header in headers})
    order.prepare()
    layers = [Layer(frozenset(), 0, ())]
    found: dict[Path, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for names in filter(contents_of(headers).issuperset, FOUNDATIONS):
            if isinstance(layer := precompile(clang, names, layers, scratch), Layer):
                layers.append(layer)
        while ready := order.get_ready():
            results = list(in_parallel(lambda header: precompile(clang, [header], layers, scratch), ready))
            layers.extend(result for result in results if isinstance(result, Layer))
            found |= {header: result for header, result in zip(ready, results) if isinstance(result, str)}
            order.done(*(header for header in ready if header not in found))  # its users would only repeat the error
    return found


def fingerprint(clang: Checker, header: Path) -> str:
    """Differs whenever the header's check may. Clones share it, and an environment is known by its folder."""
    ours = sorted(other for other in reach([header]) if isinstance(other, Path))
    setting = " ".join(map(str, [compiler(clang.name), *clang.flags, header, *ours])).replace(str(ROOT), "")
    texts = [source.read_bytes() for source in (Path(__file__), *ours)]
    return hashlib.sha256(b"\0".join([setting.encode(), *texts])).hexdigest()


def new_problems(clang: Checker, headers: Sequence[Path], memory: Path) -> dict[Path, str]:
    """As `problems`, but leaves out the headers that the folder `memory` knows to have passed as they are."""
    marks = {header: memory / fingerprint(clang, header) for header in headers}
    found = problems(clang, [header for header in headers if not marks[header].exists()])
    memory.mkdir(parents=True, exist_ok=True)
    for header in headers:
        if reach([header]).isdisjoint(found):
            marks[header].touch()
    return found
