"""Puts several sources in one translation unit, since loading LibTorch's syntax tree costs more than they do."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)[>"]', re.MULTILINE)
# What means something else, or nothing, inside a namespace. An alias of a namespace means the same.
GLOBAL_ONLY = re.compile(
    r"^(namespace (?!\w+_(?:test|device) )[\w:]+ \{|template <.*>\s*(struct|class|inline constexpr \w+) \w+::|#\s*define|TORCH_LIBRARY|extern "
    r"|// Compiled alone)",
    re.MULTILINE,
)

Header = Path | str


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


def stands_alone(source: Path) -> bool:
    return GLOBAL_ONLY.search((ROOT / source).read_text(encoding="utf-8")) is not None


def split(sources: Sequence[Path], size: int) -> list[list[Path]]:
    """Groups of at most `size` neighbours. A file that cannot stand in a namespace is a group of its own."""
    alone = [*filter(stands_alone, sources)]
    rest = [source for source in sources if source not in alone]
    count = -(-len(rest) // size)
    return [rest[len(rest) * i // count : len(rest) * (i + 1) // count] for i in range(count)] + [
        [source] for source in alone
    ]


def combined(group: Sequence[Path]) -> str:
    """All the headers of a group, then each source in a namespace of its own."""

    def include(header: Header) -> str:
        if isinstance(header, str):
            return f"#include <{header}>"
        if header.is_relative_to(ROOT / "include"):
            return f"#include <{header.relative_to(ROOT / 'include')}>"
        return f'#include "{header}"'

    lines = [*map(include, dict.fromkeys(header for source in group for header in includes(ROOT / source)))]
    for index, source in enumerate(group):
        lines += ["#pragma GCC diagnostic push", f"namespace file_{index} {{"]
        if "int main(" in (ROOT / source).read_text(encoding="utf-8"):
            lines.append('#pragma GCC diagnostic ignored "-Wreturn-type"')  # only the real main may omit its return
        lines += [include(ROOT / source), "}", "#pragma GCC diagnostic pop"]
    return "".join(f"{line}  // NOLINT\n" for line in lines)


def combine(group: Sequence[Path], unit: Path) -> Path:
    """A file that compiles the group."""
    if len(group) == 1:
        return ROOT / group[0]
    unit.write_text(combined(group), encoding="utf-8")
    return unit
