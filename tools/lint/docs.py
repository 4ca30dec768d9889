"""Keeps the Markdown pages true: snippets equal their regions in compiled code, and relative links lead somewhere."""

import re
import textwrap
from pathlib import Path
from urllib.parse import unquote

from project import ROOT, files

MARKER = re.compile(r"^<!-- snippet:", re.MULTILINE)
CPP_FENCE = re.compile(r"^[ >]*(?:```|~~~)+ *(?:[ch]pp|c\+\+|cxx|cc|c)(?!\S)", re.MULTILINE | re.IGNORECASE)
SNIPPET = re.compile(r"^(<!-- snippet: (\S+) (\S+) -->\n```\w+\n)(.*?)^```$", re.MULTILINE | re.DOTALL)
# Lines that mean nothing to a reader: other regions' marks, and the member that makes an options struct named-only.
LEFT_OUT = re.compile(r"\s*(?:(?://|#|!) \[/?[\w-]+\]|.* named_only\{\};)\s*")
FIXTURE = re.compile(r"\b(?:CHECK|REQUIRE|GENERATE)\w*\(|\bsupport::")
FENCE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")


def pages() -> list[Path]:
    return [ROOT / page for page in files("*.md", "docs/**/*.md", "examples/**/*.md", "bench/**/*.md")]


def region(source: Path, name: str) -> str:
    lines = source.read_text(encoding="utf-8").splitlines(keepends=True)
    marks = [line.strip() for line in lines]
    comment = {".c": "//", ".cpp": "//", ".hpp": "//", ".f90": "!"}.get(source.suffix, "#")
    start, end = f"{comment} [{name}]", f"{comment} [/{name}]"
    if marks.count(start) != 1 or marks.count(end) != 1:
        raise ValueError(f"{source} must have one '{start}' and one '{end}'")
    inside = lines[marks.index(start) + 1 : marks.index(end)]
    return textwrap.dedent("".join(line for line in inside if not LEFT_OUT.fullmatch(line))).strip("\n") + "\n"


def refreshed(text: str, root: Path = ROOT) -> str:
    result, count = SNIPPET.subn(lambda found: f"{found[1]}{region(root / found[2], found[3])}```", text)
    if count != len(MARKER.findall(text)):
        raise ValueError("each '<!-- snippet: PATH NAME -->' must stand on the line before a fence such as ```cpp")
    return result


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ +(.*\S)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page: Path, link: str) -> bool:
    name, _, anchor = unquote(link).partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


def problems(page: Path, root: Path = ROOT) -> list[str]:
    text = page.read_text(encoding="utf-8")
    links = LINK.findall(re.sub(r"`[^`\n]*`", "", FENCE.sub("", text)))
    found = [f"broken link: {link}" for link in links if ":" not in link and not leads_somewhere(page, link)]
    if CPP_FENCE.search(SNIPPET.sub("", text)):
        found.append("a C++ fence is never compiled. Put '<!-- snippet: PATH NAME -->' on the line before it.")
    if any(FIXTURE.search(snippet[4]) for snippet in SNIPPET.finditer(text)):
        found.append("a snippet shows a test's own code. End its region before that.")
    try:
        if refreshed(text, root) != text:
            found.append("a snippet differs from its source. Run ./dev format.")
    except (OSError, ValueError) as error:
        found.append(str(error))
    return found
