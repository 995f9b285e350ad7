"""The released ABI holds, and scripts/abi tells an addition from a break."""

import os
import re
import shutil

import pytest

from support.harness import BUILD, ROOT, built, run, tool

pytestmark = pytest.mark.unsanitized  # sanitizers add symbols, and the headers are the same

ADDITIONS = [
    ("base.h", r"BKS_END_DECLS\n#endif",
     r"BKS_API int bks_newer(void);\n#define BKS_NEWER 7\n\g<0>"),
    ("base.h", r"\n} bks_status;", r"\n, BKS_ERROR_NEWER = 99\g<0>"),
    ("base.h", r"(VERSION_MINOR) \d+", r"\1 99"),
    ("jit.h", r"BKS_PUBLISH_GDB = 2,", r"\g<0> BKS_PUBLISH_NEWER = 1 << 20,"),
    ("jit.h", r"} bks_description;", r"bks_bytes newer; int newest;\g<0>"),
    ("symbol.h", r"} bks_symbol;", r"uint64_t newer;\g<0>")]
# A header, what to replace, with what, and a word of the report.
BREAKS = {
    "a removed function": ("base.h", r"BKS_API const char \*bks_version\(void\);", "",
                           "bks_version"),
    "a wider parameter": ("backtrace.h", r"(bks_backtrace\(.*)int capacity", r"\1long capacity",
                          "bks_backtrace"),
    "another parameter": ("base.h", r"bks_version\(void\);", "bks_version(int);", "bks_version"),
    "a callback's parameter": ("jit.h", r"const char \*message\)", "int message)", "diagnostic"),
    "a final struct grown": ("jit.h", r"} bks_layout;", r"size_t newer;\g<0>", "bks_layout"),
    "a larger cursor": ("unwind.h", r"opaque\[\d+\]", "opaque[999]", "bks_cursor"),
    "a field in the middle": ("jit.h", r"bks_backing backing;", r"size_t newer; \g<0>", "backing"),
    "a field in the padding": ("symbol.h", r"bool jit;", r"\g<0> bool newer;", "bks_symbol"),
    "a change beside growth": ("symbol.h", r"(?s)uint32_t line;(.*?)(} bks_symbol;)",
                               r"float line;\1 uint64_t newer;\2", "float"),
    "a renamed field": ("jit.h", r" suppress;", " hide;", "suppress"),
    "a stored struct": ("registry_format.h", r"uint32_t code_size", "int32_t code_size",
                        "code_size"),
    "an enumerator": ("base.h", r"BKS_ERROR_LIMIT = 8", "BKS_ERROR_LIMIT = 88", "BKS_ERROR_LIMIT"),
    "an anonymous enum": ("jit.h", r"BKS_PUBLISH_GDB = 2", "BKS_PUBLISH_GDB = 64",
                          "BKS_PUBLISH_GDB"),
    "a macro": ("registry_format.h", r'"\.bksreg"', '".other"', "BKS_REGISTRY_PE_SECTION")}


def abi(*arguments, status):
    tool("abidiff")
    return run(ROOT / "scripts/abi", *arguments, status=status).stdout


def check_edited(folder, edits, status):
    include = shutil.copytree(ROOT / "include", folder / "include")
    for name, old, new in edits:
        header = include / "backstair" / name
        text, count = re.subn(old, new, header.read_text(), count=1)
        assert count, old
        header.write_text(text)
    return abi("check", "--only", "headers", "--include", include, status=status)


def test_the_released_abi_holds():
    for adapter in ("kernel", "libdw", "llvm"):
        built(f"libbackstair-{adapter}.so")
    assert abi("check", BUILD, status=0) == ""


def test_additions_pass(tmp_path):
    assert check_edited(tmp_path, ADDITIONS, status=0) == ""


@pytest.mark.parametrize("case", BREAKS)
def test_a_break_in_a_header_fails(case, tmp_path):
    *edit, word = BREAKS[case]
    assert word in check_edited(tmp_path, [edit], status=1)


@pytest.mark.parametrize("soname, exports, word", [
    ("so.1", "bks_libdw_provider", "bks_libdw_demangle"),
    ("so.2", "bks_libdw_provider bks_libdw_demangle", "SONAME")])
def test_a_break_in_a_library_fails(soname, exports, word, tmp_path):
    shutil.copytree(BUILD / "lib", tmp_path / "lib", copy_function=os.symlink)
    library = tmp_path / "lib/libbackstair-libdw.so"
    library.unlink()
    run(tool("gcc"), "-shared", "-xc", "-", "-o", library,
        f"-Wl,-soname,libbackstair-libdw.{soname}",
        input="".join(f"void {name}(void) {{}}" for name in exports.split()))
    assert word in abi("check", tmp_path, "--only", "libraries", status=1)


def test_baselines_name_no_folder():
    for path in (ROOT / "tests/compatibility/abi").iterdir():
        assert not re.search(r"""=['"][^'"]*/""", path.read_text()), path
