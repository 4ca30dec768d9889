"""Reads a header's declarations and `///` comments. It relies on clang-format: what is indented belongs to the line
above. A declaration introduces one name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|//.*|/\*.*?\*/')
DIRECTIVE = re.compile(r"^#(?:.*\\\n)*.*\n|^ *FULMEN_DETAIL_\w+\(.*\)\n", re.MULTILINE)
RAW_STRING = re.compile(r'\bR"\(.*?\)"', re.DOTALL)
MACRO = re.compile(r"((?:^///.*\n)*)^#define (FULMEN_(?!DETAIL_)\w+)", re.MULTILINE)
NO_NAME = re.compile(r"static_assert\b|friend [\w: ]+;|(class|struct) \w+;|using (\w+::)*(\w+)::\3;|~|\w+& operator=\(")


@dataclass
class Statement:
    comment: list[str]
    lines: list[str]

    @property
    def body(self) -> list[str]:
        """The lines after any template head."""
        start = next((i for i, line in enumerate(self.lines) if not re.match(r"template\b|\s|$", line)), None)
        return [] if start is None else self.lines[start:]

    @property
    def code(self) -> str:
        return " ".join(STRING_OR_COMMENT.sub("", line).strip() for line in self.body).strip()


@dataclass
class Declaration:
    name: str
    kind: str
    comment: str = ""
    code: str = ""
    bases: list[str] = field(default_factory=list)
    members: list["Declaration"] = field(default_factory=list)


def statements(lines: list[str]) -> list[Statement]:
    found: list[Statement] = []
    comment: list[str] = []
    for line in lines:
        if line.startswith("///"):
            comment.append(line[3:].strip())
        elif line.startswith("//"):
            continue
        elif re.match(r"[^\s{})]|}  // namespace", line) and (not found or found[-1].code.endswith(tuple(";:{}"))):
            found.append(Statement(comment, [line]))
            comment = []
        else:
            comment = []
            if found:
                found[-1].lines.append(line)
    return found


def without_arguments(code: str) -> str:
    shorter = re.sub(r"<[^<>]*>|\[\[.*?\]\] *|decltype\([^()]*\)", "", code)
    return code if shorter == code else without_arguments(shorter)


def public_members(statement: Statement, owner: str, public: bool) -> Iterator[Declaration]:
    inside = [line[2:] if line.startswith("  ") else line.strip() for line in statement.body[1:] if line != "};"]
    for each in statements(inside):
        if each.code in ("public:", "protected:", "private:"):
            public = each.code == "public:"
        elif public and (member := declaration(each)) and member.name != owner:
            yield member


def declaration(statement: Statement) -> Declaration | None:
    """None for what introduces no name, such as a forward declaration or a `static_assert`."""
    code = without_arguments(statement.code)
    if NO_NAME.match(code):
        return None
    trailing = [line.partition("///<")[2].strip() for line in statement.lines if "///<" in line]
    comment = " ".join(statement.comment)
    if found := re.match(r"enum (?:class )?(\w+).*?{(.*)}", code):
        values = [Declaration(value, "value") for value in re.findall(r"(?:^|,) *(\w+)", found[2])]
        return Declaration(found[1], "enum", comment, members=values)
    if found := re.match(r"(class|struct) (\w+)([^{]*)", code):
        is_struct = found[1] == "struct"
        bases = re.findall(r"[:,] (?:(public|protected|private) )?([\w:]+)", found[3])
        public = [base for access, base in bases if access == "public" or (is_struct and not access)]
        members = list(public_members(statement, found[2], is_struct))
        return Declaration(found[2], "class", comment, bases=public, members=members)
    comment = comment or " ".join(trailing)
    if found := re.match(r"(concept|using) (?:\w+::)*(\w+)", code):
        return Declaration(found[2], "alias" if found[1] == "using" else "concept", comment)
    if found := re.match(r"[^({=]*\b(operator\b(?:\(\)|[^(]+))\(", statement.code):
        return Declaration(found[1], "operator", comment)
    if found := re.search(r"(\w+) *([({=;\[])", code):
        return Declaration(found[1], "function" if found[2] == "(" else "variable", comment, code)
    raise ValueError(f"cannot find the name in: {statement.code}")


def read(text: str) -> list[Declaration]:
    """The macros, and the names at namespace scope in `fulmen`, qualified from there. A namespace counts as one if it
    has a comment."""
    found = [
        Declaration(name, "macro", " ".join(comment.replace("///", "").split()))
        for comment, name in MACRO.findall(text)
    ]
    namespaces: list[str] = []
    for statement in statements(DIRECTIVE.sub("", RAW_STRING.sub('""', text)).splitlines()):
        scope = "".join(f"{name}::" for name in namespaces)
        each = None
        if opened := re.match(r"(?:inline )?namespace ([\w:]*) ?{", statement.code):
            namespaces.append(opened[1])
            each = Declaration(opened[1], "namespace", " ".join(statement.comment)) if statement.comment else None
        elif statement.lines[0].startswith("}"):
            namespaces.pop()
        elif scope.startswith("fulmen::"):
            each = declaration(statement)
        if each and scope.startswith("fulmen::"):
            each.name = scope.removeprefix("fulmen::") + each.name
            found.append(each)
    return found
