"""./dev lint"""

import argparse
import sys
from pathlib import Path

import docs
import layers
import misspellings
import reference
import tidy
from project import capture, cpp_files, files, problem_of, python_files, report


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy, which takes minutes")
    quick = parser.parse_args().quick
    commands: dict[str, list[str | Path]] = {
        "clang-format": ["--dry-run", "--Werror", *cpp_files(), *cpp_files("[ch]")],
        "ruff check": ["--config=tools/lint/ruff.toml", *python_files()],
        "ruff format": ["--config=tools/lint/ruff.toml", "--diff", *python_files()],
        "mypy": [
            "--config-file=tools/lint/mypy.ini",
            *(script for script in python_files() if not script.is_relative_to("tests")),
        ],
        "shellcheck": [
            "--external-sources",
            *files(
                "dev", ".ci/run", "tools/*.sh", "tools/pkg-config", "tests/**/*.sh", "bench/*.sh", "examples/**/*.sh"
            ),
        ],
    }
    passed = [report(name, problem_of(capture([*name.split(), *arguments]))) for name, arguments in commands.items()]
    passed.append(report("includes", "\n".join(layers.problems())))
    passed.append(report("misspelt hooks", misspellings.problem()))
    passed.append(report("public names", "\n".join(reference.problems())))
    passed += [report(page, "\n".join(docs.problems(page))) for page in docs.pages()]
    if not quick:
        passed += [report(name, problem) for name, problem in tidy.problems()]
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
