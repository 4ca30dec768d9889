"""Lists sources for Meson, which has no wildcards. Usage: discover.py FOLDER PATTERN"""

import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent.parent / sys.argv[1]
    for source in sorted(folder.glob(sys.argv[2])):
        print(source.relative_to(folder).as_posix())
