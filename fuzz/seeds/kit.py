"""For the scripts that make seeds. Each is run as `NAME.py FOLDER` in an empty scratch folder."""

import os
import pathlib
import shutil
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ["BKS_BUILD"])
SEPARATOR = b"-=CUT=-\n"  # FUZZ_SEPARATOR
MISSING_TOOL = 77


def run(*command: object, text: str = "") -> bytes:
    """Gives a program `text` as its input, and returns its output."""
    words = [str(word) for word in command]
    if not shutil.which(words[0]):
        print(words[0], end="", file=sys.stderr)
        sys.exit(MISSING_TOOL)
    return subprocess.run(words, input=text.encode(), stdout=subprocess.PIPE, check=True,
                          timeout=300).stdout


def add(name: str, *parts: bytes) -> None:
    """Writes a seed, whose parts fuzz_next_part() gives back."""
    (pathlib.Path(sys.argv[1]) / name).write_bytes(SEPARATOR.join(parts))
