"""Puts several sources in one translation unit, since loading LibTorch's syntax tree costs more than they do."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from project import ROOT

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)
# What means something else, or nothing, inside a namespace. An alias of a namespace means the same.
GLOBAL_ONLY = re.compile(
    r"^(namespace [\w:]+ \{|template <.*>\s*(struct|class|inline constexpr \w+) \w+::|#\s*define|TORCH_LIBRARY|extern )",
    re.MULTILINE,
)

type Header = Path | str


def includes(source: Path) -> list[Header]:
    """What a file includes: a path for each of the project's headers, and a name for the others."""
    found: list[Header] = []
    for bracket, name in INCLUDE.findall(source.read_text(encoding="utf-8")):
        folders = [source.parent, ROOT / "tests", ROOT / "examples"] if bracket == '"' else [ROOT / "include"]
        found.append(next(((folder / name).resolve() for folder in folders if (folder / name).is_file()), name))
    return found


def reach(headers: Iterable[Header]) -> frozenset[Header]:
    """These and all that they include, directly or through the project's headers."""
    pending, seen = list(headers), set[Header]()
    while pending:
        if (header := pending.pop()) not in seen:
            seen.add(header)
            pending += includes(header) if isinstance(header, Path) else []
    return frozenset(seen)


@cache
def needs_libtorch(source: Path) -> bool:
    folders = ("torch/", "ATen/", "c10/", "caffe2/")
    return any(isinstance(header, str) and header.startswith(folders) for header in reach([ROOT / source]))


def split(sources: Sequence[Path], size: int) -> list[list[Path]]:
    """Groups of at most `size`. A file that cannot stand in a namespace is a group of its own."""
    alone = [source for source in sources if GLOBAL_ONLY.search((ROOT / source).read_text(encoding="utf-8"))]
    rest = [source for source in sources if source not in alone]
    count = -(-len(rest) // size)
    return [rest[start::count] for start in range(count)] + [[source] for source in alone]


def combine(group: Sequence[Path], unit: Path) -> Path:
    """Writes all the headers of a group, then each source in a namespace of its own."""
    if len(group) == 1:
        return ROOT / group[0]
    headers = dict.fromkeys(header for source in group for header in includes(ROOT / source))
    lines = [f'#include "{header}"' if isinstance(header, Path) else f"#include <{header}>" for header in headers]
    for index, source in enumerate(group):
        lines += ["#pragma GCC diagnostic push", f"namespace file_{index} {{"]
        if "int main(" in (ROOT / source).read_text(encoding="utf-8"):
            lines.append('#pragma GCC diagnostic ignored "-Wreturn-type"')  # only the real main may omit its return
        lines += [f'#include "{ROOT / source}"', "}", "#pragma GCC diagnostic pop"]
    unit.write_text("".join(f"{line}  // NOLINT\n" for line in lines), encoding="utf-8")
    return unit
