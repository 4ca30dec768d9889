"""./dev lint"""

import argparse
import sys
from pathlib import Path

import docs
import layers
import misspellings
import reference
import tidy
from project import capture, cpp_files, files, python_files
from tally import Tally


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy, which takes minutes")
    quick = parser.parse_args().quick
    commands: dict[str, list[str | Path]] = {
        "clang-format": ["--dry-run", "--Werror", *cpp_files()],
        "ruff check": [*python_files()],
        "ruff format": ["--diff", *python_files()],
        "mypy": [script for script in python_files() if not script.is_relative_to("tests")],
        "shellcheck": ["--external-sources", *files("dev", ".ci/run", "tools/*.sh", "tests/**/*.sh", "bench/*.sh")],
    }
    tally = Tally()
    for name, arguments in commands.items():
        tally.record_command(name, capture([*name.split(), *arguments]))
    tally.record("includes", "\n".join(layers.problems()))
    tally.record("misspelt hooks", misspellings.problem())
    tally.record("public names", "\n".join(reference.problems()))
    for page in docs.pages():
        tally.record(page, "\n".join(docs.problems(page)))
    if not quick:
        tidy.run(tally)
    return tally.close()


if __name__ == "__main__":
    sys.exit(main())
