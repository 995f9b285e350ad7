"""The toy kernel of tests/kernel."""

import contextlib
import pathlib

from kernel.toy import PREFIXES, STACK_SIZE, Build, Toy, flatten, stack  # type: ignore
from kit import run

__all__ = ["STACK_SIZE", "Toy", "build_toy", "flatten", "stack"]


class KitBuild(Build):  # type: ignore[misc]
    def tool(self, name: str, *arguments: object) -> str:
        with contextlib.chdir(self.folder):
            quiet = ["--no-warn-rwx-segments"] if name == "ld" else []
            return run(PREFIXES[self.arch] + name, *quiet, *arguments).decode()


def build_toy(arch: str) -> KitBuild:
    folder = pathlib.Path.cwd() / arch
    folder.mkdir()
    return KitBuild(folder, arch)
