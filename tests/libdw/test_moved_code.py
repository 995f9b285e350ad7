"""Code that the linker discarded, and functions that the compiler split or cloned."""

import re
import shutil

import pytest
from support.harness import built, run, tool

INLINED = ("extern volatile int g;\n"
           "static inline __attribute__((always_inline)) void %s(int n) { g += n; }\n")


def function(name, helper, statements):
    body = "".join(f"{helper}({i});\n" for i in range(statements))
    return f"void {name}(void) {{\n{body}}}\n"


def functions_of(program):
    listing = run(tool("nm"), "-S", "--defined-only", program).stdout
    return {name: (int(start, 16), int(size, 16))
            for start, size, name in re.findall(r"(?m)^(\w+) (\w+) [tT] (\S+)$", listing)}


def symbolize(program, addresses):
    """For each address: the (name, line) of its frames, and the start of its function."""
    text = run(built("symbolize_file"), program, 0, "starts",
               input="".join(f"{address}\n" for address in addresses)).stdout
    rows = [line.split("\t") for line in text.splitlines()]
    return [(list(zip(row[:-1:2], map(int, row[1::2]))), int(row[-1])) for row in rows]


@pytest.mark.parametrize("compiler, linker, flags", [
    ("gcc", "bfd", "-gdwarf-5"), ("gcc", "bfd", "-gdwarf-4 -gz=zlib-gnu"),
    ("gcc", "gold", "-gdwarf-4"), ("gcc", "mold", "-gdwarf-5 -gz=zlib"),
    ("gcc", "lld", "-gdwarf-5 -gdwarf64"), ("clang-19", "gold", "-gdwarf-5"),
    ("clang-19", "lld", "-gdwarf-4 -Wl,-z,dead-reloc-in-nonalloc=.debug_line=0xffffffffffffffff"),
    ("gcc", "bfd", "-gdwarf-5 -gsplit-dwarf")])
def test_discarded_code_lends_nothing(tmp_path, compiler, linker, flags):
    tool(f"ld.{linker}")
    dead = INLINED % "dead_helper" + function("dead", "dead_helper", 900)
    live = (INLINED % "helper" + "#line 5000\n" + function("live", "helper", 20) +
            "volatile int g;\nvoid plain(void);\nint main(void) { live(); plain(); }\n")
    # One section of many functions, which gold leaves at their offsets in it.
    others = INLINED % "dead_helper" + "".join(
        function(f"other{i}", "dead_helper", 6) for i in range(150))
    for name, text in (("a", "#line 100\n" + dead + "#line 4000\n" + live), ("others", others),
                       ("plain", "void plain(void) {}\n")):
        (tmp_path / f"{name}.c").write_text(text)
    compile_flags = [flag for flag in flags.split() if not flag.startswith("-Wl")]
    run(tool(compiler), "-c", *compile_flags, "others.c", cwd=tmp_path)
    run(tool(compiler), "-c", "plain.c", cwd=tmp_path)
    run(tool(compiler), *flags.split(), "-ffunction-sections", f"-fuse-ld={linker}",
        "-Wl,--gc-sections", "others.o", "a.c", "plain.o", "-o", "program", cwd=tmp_path)
    kept = functions_of(tmp_path / "program")
    assert "dead" not in kept and "other0" not in kept and kept["plain"][0] < 900 * 12

    def frames_in(name):
        start, size = kept[name]
        return {tuple(frames) for frames, _ in symbolize(tmp_path / "program",
                                                         range(start, start + size))}

    found = frames_in("live")
    assert {frames for frames in found if len(frames) > 1} == {
        (("helper", 4001), ("live", line)) for line in range(5001, 5021)}
    assert all(frames[-1][0] == "live" and frames[0][1] >= 4000 for frames in found)
    assert frames_in("plain") == {(("plain", 0),)}


SPLIT = """
#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noinline))
struct pair { int a, b; };
APART int check(int n) { if (n == 1) abort(); puts("one"); puts("two"); return n; }
int halved(int n) {
    if (__builtin_expect(n > 0, 1)) return 0;
    for (int i = 0; i < -n; i++) { printf("%d", i); printf("%d", n); puts("a"); puts("b"); }
    puts("c"); puts("d"); puts("e"); puts("f");
    return n;
}
APART static int sole(struct pair *p) { return printf("%d", p->b); }
int main(int n, char **words) {
    return check(n) + halved(n) + halved(n + 5) + sole((struct pair *)words) + 1;
}
"""


@pytest.mark.parametrize("has_symbols", [True, False])
@pytest.mark.parametrize("linker", ["bfd", "lld"])  # cold parts come first, or last
def test_a_name_plus_its_offset_is_the_address(tmp_path, linker, has_symbols):
    program = tmp_path / "program"
    run(tool("gcc"), "-O2", "-g", f"-fuse-ld={linker}", "-xc", "-", "-o", program, input=SPLIT)
    known = functions_of(program)
    parts = ["check", "check.cold", "halved", "halved.part.0", "sole.isra.0"]
    if not has_symbols:
        program = shutil.copy(program, tmp_path / "bare")
        run(tool("objcopy"), "--strip-all", "--keep-section=.debug_*", program)
    answers = symbolize(program, [known[part][0] + 1 for part in parts])
    found = [(frames[-1][0], start) for frames, start in answers]
    check, cold, halved, part, sole = (known[part][0] for part in parts)
    if has_symbols:
        assert found == [("check", check), ("check.cold", cold), ("halved", halved),
                         ("halved.part.0", part), ("sole", sole)]
        gdb = run(tool("gdb"), "-nx", "-batch", "-ex", "p/d (long)&sole", program).stdout
        assert gdb.split()[-1] == str(sole)
    else:
        assert found == [("check", check), ("check", check if check < cold else 0), ("halved", 0),
                         ("halved", 0), ("sole", sole)]
