"""Keeps the Markdown pages true: snippets equal their regions in compiled code, and relative links lead somewhere."""

import re
import textwrap
from pathlib import Path
from urllib.parse import unquote

from project import ROOT, files

MARKER = re.compile(r"^<!-- snippet:", re.MULTILINE)
CPP_FENCE = re.compile(r"^[ >]*(?:```|~~~)+ *(?:[ch]pp|c\+\+|cxx|cc|c)(?!\S)", re.MULTILINE | re.IGNORECASE)
SNIPPET = re.compile(r"^(<!-- snippet: (\S+) (\S+) -->\n```\w+\n)(.*?)^```$", re.MULTILINE | re.DOTALL)
REGION_MARK = re.compile(r"\s*(?://|#) \[/?[\w-]+\]\s*")
FENCE = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")


def pages() -> list[Path]:
    return [ROOT / page for page in files("*.md", "docs/**/*.md", "examples/**/*.md", "bench/**/*.md")]


def region(source: Path, name: str) -> str:
    lines = source.read_text(encoding="utf-8").splitlines(keepends=True)
    marks = [line.strip() for line in lines]
    comment = "//" if source.suffix in (".cpp", ".hpp") else "#"
    start, end = f"{comment} [{name}]", f"{comment} [/{name}]"
    if marks.count(start) != 1 or marks.count(end) != 1:
        raise ValueError(f"{source} must have one '{start}' and one '{end}'")
    inside = lines[marks.index(start) + 1 : marks.index(end)]
    return textwrap.dedent("".join(line for line in inside if not REGION_MARK.fullmatch(line))).strip("\n") + "\n"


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
    try:
        if refreshed(text, root) != text:
            found.append("a snippet differs from its source. Run ./dev format.")
    except (OSError, ValueError) as error:
        found.append(str(error))
    return found
