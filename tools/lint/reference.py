"""Fills the tables of docs/reference.md from the headers, and checks that every public name is there, with a comment.

`<!-- names: HEADER -->` lists what that public header brings and no earlier marker's did. `<!-- members: CLASS -->`
lists the members of a class in `detail` that users reach without naming it. Of such a class, and of a base in
`detail`, the members with a comment are the public ones."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from declarations import Declaration, read
from layers import INCLUDE
from project import ROOT

PAGE = "docs/reference.md"
MARKER = re.compile(r"^(<!-- (names|members): (\S+) -->\n)(?:.+\n)*", re.MULTILINE)
TAKES_RUN = re.compile(r"[^(]*\( ?(const )?(RunContext&|auto& run\b)")


def is_detail(name: str) -> bool:
    return "detail" in name.split("::")


def table_names(table: str) -> dict[str, list[str]]:
    """The names in the rows of protocol/table.hpp, by the kind of row."""
    stages = re.findall(r"^ +FULMEN_DETAIL_STAGE_HOOKS\(HOOK, (\w+)", table, re.MULTILINE)
    rows = re.findall(r"^ +(HOOK|MISS|CALL)\(([\w#]+)", table, re.MULTILINE)
    names = {(kind, name.replace("##stage##", stage)) for kind, name in rows for stage in stages or [""]}
    return {wanted: sorted(name for kind, name in names if kind == wanted) for wanted in ("HOOK", "MISS", "CALL")}


def quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def merged(declarations: list[Declaration]) -> list[Declaration]:
    """One for each name, with the first sentence of each of its overloads' comments."""
    by_name: dict[str, Declaration] = {}
    for each in declarations:
        first = by_name.setdefault(each.name, replace(each, comment=""))
        sentence = re.split(r"(?<=\.) (?=[A-Z`])", each.comment)[0]
        if sentence not in first.comment:
            first.comment = f"{first.comment} {sentence}".strip()
    return list(by_name.values())


def label(declaration: Declaration) -> str:
    return f"`{declaration.name}()`" if declaration.kind == "function" else f"`{declaration.name}`"


class Library:
    def __init__(self, headers: dict[str, str]) -> None:
        """`headers` holds each header's text under its path below include/fulmen/."""
        self.headers = headers
        self.declared = {header: read(text) for header, text in headers.items()}
        self.classes = {each.name: each for found in self.declared.values() for each in found if each.kind == "class"}
        self.tags = table_names(headers.get("protocol/table.hpp", ""))

    def named(self, name: str) -> Declaration:
        if name not in self.classes:
            raise ValueError(f"there is no class fulmen::{name}.")
        return self.classes[name]

    def public_names(self, header: str) -> list[Declaration]:
        return [each for each in self.declared[header] if not is_detail(each.name)]

    def reach(self, header: str, seen: set[str]) -> Iterator[str]:
        """The header and all that it includes, but for those already `seen`, which they join."""
        if header not in seen:
            seen.add(header)
            yield header
            for included, _ in INCLUDE.findall(self.headers[header]):
                if included in self.headers:
                    yield from self.reach(included, seen)

    def members(self, owner: Declaration) -> list[Declaration]:
        """Less the hooks through which a callback or policy does its work, which users do not call."""
        found = [each for each in owner.members if each.name != "named_only"]
        found += [each for base in owner.bases if is_detail(base) for each in self.members(self.named(base))]
        names = self.tags["HOOK"] + self.tags["CALL"]
        hooks = [each for each in found if each.kind == "function" and each.name in names]
        if any(each.name.startswith("on_") or TAKES_RUN.match(each.code) for each in hooks):
            found = [each for each in found if each not in hooks]
        return [each for each in merged(found) if each.comment or not is_detail(owner.name)]

    def uncommented(self, declarations: list[Declaration]) -> Iterator[str]:
        for each in declarations:
            needs_none = each.kind in ("operator", "value") or each.code.startswith("friend")
            if not each.comment and not needs_none:
                yield each.name
            yield from (f"{each.name}::{name}" for name in self.uncommented(self.members(each)))

    def listed(self, owner: Declaration) -> str:
        if owner.name == "hooks":
            return f"{quoted(self.tags['HOOK'])}. Near misses, which are never called: {quoted(self.tags['MISS'])}"
        if owner.name == "calls":
            return quoted(self.tags["CALL"])
        parts = [label(each) + (f" ({self.listed(each)})" if each.members else "") for each in self.members(owner)]
        return ", ".join(parts + [f"those of `{base}`" for base in owner.bases if not is_detail(base)])

    def table(self, headers: list[str]) -> str:
        found = [(header, each) for header in headers for each in self.public_names(header)]
        homes = {each.name: header for header, each in reversed(found)}
        rows = [["Name", "What it is"], ["---"] * 2]
        for each in sorted(merged([each for _, each in found]), key=lambda each: each.name.lower()):
            link = f"[{label(each)}](../include/fulmen/{homes[each.name]})"
            kind = "" if each.kind in ("class", "function") else f" ({each.kind})"
            members = self.listed(each)
            rows.append([link + kind, f"{each.comment} Has {members}." if members else each.comment])
        return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows)

    def refreshed(self, page: str) -> str:
        seen: set[str] = set()

        def fill(found: re.Match[str]) -> str:
            marker, kind, name = found.groups()
            if kind == "members":
                return f"{marker}{self.listed(self.named(name))}\n"
            if "/" in name or name not in self.headers:
                raise ValueError(f"there is no public header {name}.")
            return f"{marker}{self.table(sorted(self.reach(name, seen)))}"

        return MARKER.sub(fill, page)

    def problems(self, page: str) -> list[str]:
        found = [] if self.refreshed(page) == page else [f"{PAGE} differs from the headers. Run ./dev format."]
        seen: set[str] = set()
        on_page = {each for _, kind, name in MARKER.findall(page) if kind == "names" for each in self.reach(name, seen)}
        for header in self.headers:
            names = merged(self.public_names(header))
            found += [f"{header}: {name} is public. Give it a /// comment." for name in self.uncommented(names)]
            if names and header not in on_page:
                found.append(
                    f"{header}: {names[0].name} is missing from {PAGE}. Include it from a public header that has a "
                    "'<!-- names: HEADER -->' there, or move it into fulmen::detail."
                )
        return found


def library(root: Path) -> Library:
    folder = root / "include/fulmen"
    paths = sorted(folder.glob("**/*.hpp"))
    return Library({str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in paths})


def refresh(root: Path = ROOT) -> None:
    page = root / PAGE
    page.write_text(library(root).refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")


def problems(root: Path = ROOT) -> list[str]:
    try:
        return library(root).problems((root / PAGE).read_text(encoding="utf-8"))
    except ValueError as error:
        return [f"{PAGE}: {error}"]
