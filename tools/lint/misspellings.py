"""Writes protocol/misspellings.hpp: the usual ways to misspell each hook of the table."""

import re
from collections.abc import Iterator
from pathlib import Path

import reference
from project import ROOT

HEADER = Path("include/fulmen/protocol/misspellings.hpp")
TABLE = Path("include/fulmen/protocol/table.hpp")

# Another library's word for ours. People keep to these, so they are also tried together, in camelCase and without `on_`.
HABITS = {
    "train": ["training"],
    "training": ["train"],
    "validation": ["val", "valid", "validate", "eval"],
    "val": ["validation", "valid", "eval"],
    "test": ["testing"],
    "predict": ["prediction"],
    "start": ["begin"],
    "optimizer": ["optimiser"],
    "optimizers": ["optimisers"],
    "dataloader": ["data_loader"],
}
# Each of these is tried alone.
SLIPS = {
    "validation": ["evaluation"],
    "predict": ["predicting"],
    "start": ["starts", "started", "begins"],
    "end": ["ends", "ended", "finish", "finished"],
    "batch": ["batches", "step"],
    "optimizer": ["optim"],
    "grad": ["gradient", "grads"],
    "gradient": ["grad", "gradients"],
    "checkpoint": ["ckpt"],
    "configure": ["config"],
    "setup": ["set_up"],
    "teardown": ["tear_down"],
    "data": ["dataset"],
    "exception": ["error"],
    "sanity": ["sanity_val"],
}
SWAPPED = {"on_save_checkpoint": "on_checkpoint_save", "on_load_checkpoint": "on_checkpoint_load"}
COUNTABLE = "backward check checkpoint dataloader device dict epoch exception metric norm optimizer span step transfer"


def replaced(name: str, words: dict[str, list[str]]) -> Iterator[str]:
    """The name with one word replaced."""
    parts = name.split("_")
    for place, word in enumerate(parts):
        for other in words.get(word, []):
            yield "_".join([*parts[:place], other, *parts[place + 1 :]])


def camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


def misspelt(hook: str) -> set[str]:
    numbers = {word: [word + "s"] for word in COUNTABLE.split()} | {word + "s": [word] for word in COUNTABLE.split()}
    habits = {hook, *replaced(hook, HABITS)}
    names = habits | {name for each in habits for name in replaced(each, HABITS)}
    names |= {*replaced(hook, SLIPS), *replaced(hook, numbers), SWAPPED.get(hook, hook)}
    names |= {camel_case(each) for each in habits} | {camel_case("_" + hook)}
    names |= {each.removeprefix("on_") if hook.startswith("on_") else "on_" + each for each in habits}
    # One word alone, such as `span`, is an ordinary name.
    return {name for name in names if re.search(r"._|.[A-Z]", name) or name.lower().startswith(hook)}


def rows(table: str) -> dict[str, str]:
    """The hook that each misspelling means. The names in the table itself are left out."""
    listed = reference.table_names(table)
    taken = {name for names in listed.values() for name in names}
    found: dict[str, str] = {}
    for hook in listed["HOOK"]:
        for name in sorted(misspelt(hook) - taken):
            found.setdefault(name, hook)
    return found


def header(table: str) -> str:
    lines = [""]
    for name, hook in rows(table).items():
        row = f" X({name}, {hook})"
        if len(lines[-1] + row) > 116:
            lines.append("")
        lines[-1] += row
    return (
        "#pragma once\n\n// `./dev format` writes this from table.hpp, by the rules in tools/lint/misspellings.py.\n\n"
        "// clang-format off\n\n// X(what people write, the hook that they mean)\n"
        + " \\\n ".join(["#define FULMEN_DETAIL_MISSPELLINGS(X)", *lines])
        + "\n\n// clang-format on\n"
    )


def refresh() -> None:
    if problem():  # a newer file would have everything compiled again
        (ROOT / HEADER).write_text(header((ROOT / TABLE).read_text(encoding="utf-8")), encoding="utf-8")


def problem() -> str:
    fresh = (ROOT / HEADER).read_text(encoding="utf-8") == header((ROOT / TABLE).read_text(encoding="utf-8"))
    return "" if fresh else f"{HEADER} is out of date. Run ./dev format."
