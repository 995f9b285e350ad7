"""The toy kernels of tests/kernel and tests/ia64."""

import contextlib
import pathlib

from ia64.toy import Guest  # type: ignore
from kernel.toy import PREFIXES, STACK_SIZE, Build, Toy, flatten, stack  # type: ignore
from kernel.toy_process import ToyWithProcess, build_options  # type: ignore
from kernel.toy_story import add_mutex, add_new_log, add_old_log, record  # type: ignore
from kit import add, run
from programs import named

__all__ = ["STACK_SIZE", "Toy", "add_image", "add_itanium", "add_mutex", "add_new_log",
           "add_old_log", "build_toy", "flatten", "record", "stack"]


class KitBuild(Build):  # type: ignore[misc]
    def tool(self, name: str, *arguments: object) -> str:
        with contextlib.chdir(self.folder):
            quiet = ["--no-warn-rwx-segments"] if name == "ld" else []
            return run(PREFIXES[self.arch] + name, *quiet, *arguments).decode()


def build_toy(arch: str) -> KitBuild:
    folder = pathlib.Path.cwd() / arch
    folder.mkdir()
    return KitBuild(folder, arch)


def add_itanium() -> None:
    run("ia64-linux-gnu-as", "--version")  # ends the script if that is missing
    guest = Guest(pathlib.Path.cwd(), page_size=0x1000, levels=4)
    add("ia64", guest.elf().read_bytes(), named("vmlinux", guest.vmlinux.read_bytes()))


def add_image(name: str, toy: Toy) -> None:
    """A seed for containers/kernel_image.h, from a toy whose image begins its RAM."""
    # Tables are read by whole pages, and each token of kallsyms as 512 bytes.
    size = toy.spare - toy.build.at["_stext"] + 512
    text = "".join(f"{key}={value}\n" for key, value in toy.info.items())
    add(name, bytes(toy.ram[:size + -size % 4096]), named("vmcoreinfo", text.encode()))


def build_toy_process(arch: str, form: str) -> Toy:
    folder = pathlib.Path.cwd() / arch
    folder.mkdir()
    return ToyWithProcess(KitBuild(folder, arch, *build_options(folder, arch)), form, home=0)
