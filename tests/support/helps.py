"""The commands and options that --help lists."""

import functools
import re

from support.harness import built, run


@functools.cache
def text(command):
    """`command` is such as "backstair stack"."""
    program, *words = command.split()
    return run(built(program), *words, "--help").stdout


def subcommands():
    listing = text("backstair").partition("\nCommands:\n")[2].partition("\n\n")[0]
    return [line.split()[0] for line in listing.splitlines()]


def commands():
    return [*(f"backstair {name}" for name in subcommands()), "backstair-lli"]


def options(command):
    """Each option with the name of its value, or "" if it takes none."""
    return dict(re.findall(r"^  (--\S+) (\S*) ", text(command), re.M))
