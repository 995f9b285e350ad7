"""The images of this process: their tables, and how long their rules hold."""

import re

import pytest
from support.harness import ROOT, built, run, tool

pytestmark = pytest.mark.unsanitized(reason="these build their own programs")


def build(source, output, *flags):
    run(tool("gcc"), "-O2", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src",
        ROOT / "tests/os" / source, *flags, built("libbackstair.a"), "-o", output)
    return output


def loader_of(program):
    return re.search(r"interpreter: (.*)\]", run(tool("readelf"), "-l", program).stdout)[1]


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    return build("reloaded.c", tmp_path_factory.mktemp("reloaded") / "reloaded")


def plugins(folder, *options):
    for size, option in zip((24, 40), options):
        run(tool("gcc"), "-shared", f"-DFRAME={size}", f"-Wl,{option}",
            ROOT / "tests/unwind/plugin.S", "-o", folder / f"{size}.so")
    return [folder / "24.so", folder / "40.so"]


@pytest.mark.parametrize("ids", [("none", "none"), ("0x12", "0x12"), ("0x" + "ab" * 20,) * 2,
                                 ("0x" + "ab" * 19 + "01", "0x" + "ab" * 19 + "02")])
def test_rules_do_not_outlive_their_library(reloaded, tmp_path, ids):
    paths = plugins(tmp_path, *(f"--build-id={text}" for text in ids)) * 2
    for command in ([reloaded], [loader_of(reloaded), reloaded]):
        assert run(*command, *paths).stdout == "one_address 1 wrong 0 identified 4 libc_lasts 1\n"
