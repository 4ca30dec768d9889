"""./dev format"""

import subprocess
import sys

import docs
import misspellings
import reference
from project import ROOT, cpp_files, python_files

RUFF = "--config=tools/lint/ruff.toml"


def main() -> None:
    misspellings.refresh()
    subprocess.run(["clang-format", "-i", *cpp_files(), *cpp_files("[ch]")], cwd=ROOT, check=True)
    subprocess.run(
        ["ruff", "check", RUFF, "--quiet", "--select=I", "--fix-only", *python_files()], cwd=ROOT, check=True
    )
    subprocess.run(["ruff", "format", RUFF, "--quiet", *python_files()], cwd=ROOT, check=True)
    try:
        reference.refresh()
    except ValueError as error:
        sys.exit(f"dev: {reference.PAGE}: {error}")
    for page in docs.pages():
        try:
            page.write_text(docs.refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
        except (OSError, ValueError) as error:
            sys.exit(f"dev: {page}: {error}")


if __name__ == "__main__":
    main()
