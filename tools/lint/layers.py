"""Checks the includes against the table of layers in docs/architecture.md."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from project import ROOT

INCLUDE = re.compile(r'^\s*#\s*include\s*(?:<fulmen/([^>]+)>|"([^"]+)")', re.MULTILINE)
# A C header outside any library's folder is the system's, unless it is the compiler's or one of these libraries'.
POSIX = re.compile(
    r"^\s*#\s*include\s*<((?!\w*intrin\.h|(?:mpi|png|utf8|zip)\.h)(?:(?:sys|net|netinet|arpa|linux)/)?\w+\.h)>",
    re.MULTILINE,
)
GATHERS = re.compile(r"(?:(?://.*|#pragma once|#include <.*>)?\n)*")


def read_table(page: str) -> dict[str, int]:
    """The layer of each folder that the table names."""
    rows = re.findall(r"^\| (\d+) \|(.*?)\|", page.partition("## Layers")[2].partition("\n## ")[0], re.MULTILINE)
    return {folder: int(layer) for layer, cell in rows for folder in re.findall(r"`([^`]+/)`", cell)}


def folder_of(header: str, table: dict[str, int]) -> str | None:
    return next((folder for folder in table if header.startswith(folder)), None)


def include_problems(header: str, included: list[str], table: dict[str, int]) -> Iterator[str]:
    if (own := folder_of(header, table)) is None:
        yield f"{header} is in no folder of the table in docs/architecture.md."
        return
    for name in included:
        other = folder_of(name, table)
        if other != own and (other is None or table[other] >= table[own]):
            yield f"{header} includes {name}, which is neither in {own} nor in a lower layer."


def header_problems(headers: dict[str, str], table: dict[str, int]) -> list[str]:
    """`headers` holds each header's text under its path below include/fulmen/."""
    found, graph = [], {}
    for header, text in headers.items():
        includes = INCLUDE.findall(text)
        graph[header] = [name for name, _ in includes if name]
        found += [f'{header} includes "{quoted}". Write <fulmen/...>.' for _, quoted in includes if quoted]
        if not header.startswith("base/os/"):
            found += [f"{header} includes <{name}>. POSIX belongs in base/os/." for name in POSIX.findall(text)]
        if "/" in header:
            found += include_problems(header, graph[header], table)
        elif not GATHERS.fullmatch(text):
            found.append(f"{header} is public, so it may only include others. Move its code into a folder.")
    in_parts = {name for part, names in graph.items() if part.startswith("parts/") for name in names}
    sources = [name for name in headers if name.endswith(".cpp") and not name.startswith("parts/")]
    found += [
        f"{name} is never compiled. Include it from its file in parts/." for name in sources if name not in in_parts
    ]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as cycle:
        found.append(f"These include each other: {', '.join(cycle.args[1])}.")
    return found


def user_problems(name: str, text: str) -> list[str]:
    """What users copy from must name public headers only."""
    private = re.findall(r"<fulmen/(\w+/[\w/]+\.hpp)>", text)
    return [f"{name} names <fulmen/{header}>. Only the headers directly in fulmen/ are public." for header in private]


def problems(root: Path = ROOT) -> list[str]:
    def texts(folder: Path, *patterns: str) -> dict[str, str]:
        paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
        return {str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in paths}

    table = read_table((root / "docs/architecture.md").read_text(encoding="utf-8"))
    found = header_problems(texts(root / "include/fulmen", "**/*.[chi]pp"), table)
    for name, text in texts(root, "README.md", "docs/**/*.md", "examples/*.cpp").items():
        found += user_problems(name, text)
    return found
