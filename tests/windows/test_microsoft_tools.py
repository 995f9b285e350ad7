"""What Microsoft's compiler, assembler and linker need, as far as LLVM's can show it."""

import json
import re
import shlex

import pytest

from support.harness import ROOT, run, tool
from support.wine import AS_CL, CL, CLANG_CL, GCC

pytestmark = [pytest.mark.unsanitized(reason="the Windows build has no sanitizers"),
              pytest.mark.slow]

HEADERS = sorted((ROOT / "include/backstair").glob("*.h"))
# clang takes these without a word, or Wine's headers have them and Microsoft's do not.
UNKNOWN_TO_CL = re.compile(r"""
    \b__(?!(?:declspec|forceinline|pragma|cdecl|stdcall|cpuidex|func__|VA_ARGS__|FILE__|LINE__)\b)\w+
  | \b(?:asm|typeof|_Complex|max_align_t|aligned_alloc|ssize_t|pid_t|mode_t|strn?casecmp|PATH_MAX
        |S_IS[A-Z]+|STD(?:IN|OUT|ERR)_FILENO)\b
  | \[\s*(?:static|const|restrict)\b
  | \bpragma\s+(?:GCC|clang)\b | \b_Pragma\b
  | <(?:(?:sys/)?unistd|dirent|cpuid|x86intrin|unwind)\.h>""", re.X)
NOT_CODE = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)


@pytest.fixture(scope="module")
def commands():
    """Each C source of the library, the command and the examples, with its options."""
    AS_CL.built("backstair.exe")
    entries = json.loads((AS_CL.folder / "compile_commands.json").read_text())
    return {entry["file"]: shlex.split(entry["command"]) for entry in entries
            if entry["file"].endswith(".c")}


@pytest.fixture(scope="module")
def paths(commands):
    """In their order, since our <windows.h> must come before Wine's."""
    return list(dict.fromkeys(word for words in commands.values() for word in words
                              if word.startswith(("-I", "-imsvc", "-D_"))))


def unknown_to_cl(sources, paths, folder):
    """Looks at the lines that cl would not skip, in the sources and the headers that they use."""
    (folder / "all.c").write_text("".join(f'#include "{source}"\n' for source in sources))
    text = run(tool("clang-cl-19"), "-U__clang__", *paths, "/E", "/w", "-Xclang", "-dI", "-Xclang",
               "-fdirectives-only", "--", folder / "all.c").stdout
    parts = re.split(r'^#(?:line)? \d+ "(.*)"(.*)$', text, flags=re.M)
    return sorted({(name, found) for name, flags, code in zip(*(parts[i::3] for i in (1, 2, 3)))
                   if "3" not in flags and not name.startswith("<")  # 3 marks a system header
                   for found in UNKNOWN_TO_CL.findall(NOT_CODE.sub("", code))})


def test_the_sources_suit_cl(commands, paths, tmp_path):
    AS_CL.install(tmp_path / "prefix")
    assert str(ROOT / "src/self/backtrace.c") in commands
    assert unknown_to_cl([*commands, *HEADERS], paths, tmp_path) == []


def test_the_example_for_llvm_suits_cl(paths, tmp_path):
    """The build leaves it out, for want of an LLVM-C.lib."""
    source = ROOT / "examples/llvm_c/main.c"
    paths = [*paths, "-imsvc" + run(tool("llvm-config-22"), "--includedir").stdout.strip()]
    run(CL, *paths, "/Zs", source)
    assert unknown_to_cl([source], paths, tmp_path) == []


def test_the_adapter_has_no_gnu_names_for_cl(tmp_path):
    """Wine has no C++ library, so its C++ half is only scanned, without what it includes."""
    sources = []
    for source in (ROOT / "adapters/llvm/engine").iterdir():
        sources.append(tmp_path / source.name)
        sources[-1].write_text(re.sub(r"(?m)^#include .*", "", source.read_text()))
    found = {name for _, name in unknown_to_cl(sources, ["-DLLVM_VERSION_MAJOR=22"], tmp_path)}
    assert found == {"__jit_debug_descriptor"}  # which is LLVM's


@pytest.mark.parametrize("language", ["/TC", "/TP"])
def test_the_headers_suit_cl(paths, tmp_path, language):
    """Without the option for atomics, which a user should not need."""
    names = ["windows.h", *(f"backstair/{header.name}" for header in HEADERS)]
    (tmp_path / "all.c").write_text("".join(f"#include <{name}>\n" for name in names))
    assert run(CL, *paths, "/Zs", "/W4", language, tmp_path / "all.c").stderr == ""


@pytest.mark.parametrize("code", [
    "int f(void) { return ({ 1; }); }", "void f(int n) { int a[n]; }", "struct s {};",
    "int a[1] = {};", "int a[0];", "void *f(void *p) { return p + 1; }", "_Atomic(int) a;",
    "void f(int n) { switch (n) { case 1 ... 2:; } }", "int f(int n) { return n ?: 1; }",
    "enum { A = 1LL << 40 };", "#include <pthread.h>",
    "__attribute__((noinline)) void f(void);", "__int128 a;", "__typeof__(1) a;",
    "int f(int n) { return __builtin_ctz(n); }", 'void f(void) { __asm__("nop"); }',
    "void f(int a[static 1]);", "#include <unistd.h>", "#include <stddef.h>\nmax_align_t a;"])
def test_what_stops_cl_is_caught(paths, tmp_path, code):
    source = tmp_path / "source.c"

    def is_caught(text):
        source.write_text(f"int first;\n{text}\n")
        return bool(run(CL, *paths, "/Zs", source, status=None).returncode
                    or unknown_to_cl([source], paths, tmp_path))

    assert is_caught(code)
    assert not is_caught(f"#if defined(__GNUC__) || defined(__clang__)\n{code}\n#endif")


@pytest.mark.long
def test_no_static_initializer_reads_an_object(commands, paths, tmp_path):
    """gcc and clang fold a const or a compound literal there, and cl does not."""
    query = """match varDecl(hasGlobalStorage(), unless(isExpansionInSystemHeader()),
        hasDescendant(implicitCastExpr(hasCastKind("CK_LValueToRValue"),
                                       unless(hasAncestor(unaryExprOrTypeTraitExpr())))))"""
    control = tmp_path / "control.c"
    control.write_text("const int a = 1;\nint b = a;\nint c = (int){1};\nint d = sizeof(a + 1);\n")
    done = run(tool("clang-query-19"), "-c", " ".join(query.split()), control, *commands, "--",
               "--target=x86_64-pc-windows-msvc", "-U__clang__", "-w", f"-I{CL}-include",
               *(word.replace("-imsvc", "-idirafter") for word in paths), timeout=550)
    assert "error:" not in done.stderr
    assert re.findall(r"^(.*):\d+: note: .root", done.stdout, re.M) == [
        f"{control}:2", f"{control}:3"]


def test_an_option_of_gcc_is_caught():
    assert "no option -fno-plt" in run(CL, "-fno-plt", status=2).stderr


def test_a_cl_without_atomics_is_told_so(tmp_path):
    done = run(tool("cmake"), "-S", ROOT, "-B", tmp_path, "-GNinja", f"-DCMAKE_C_COMPILER={CL}",
               f"--toolchain={ROOT}/cmake/toolchains/clang-cl.cmake", env={"CL_VERSION": "19.29"},
               status=1)
    assert "Visual Studio 2022 17.5" in " ".join(done.stderr.split())


def test_the_default_is_a_release_build(tmp_path):
    run(tool("cmake"), "-S", ROOT, "-B", tmp_path, "-GNinja",
        f"--toolchain={ROOT}/cmake/toolchains/clang-cl.cmake")
    assert "bin/backstair.dll" in (tmp_path / "build.ninja").read_text()
    assert "CMAKE_BUILD_TYPE:STRING=Release" in (tmp_path / "CMakeCache.txt").read_text()


def assembled(build, source):
    """An object's code and unwind codes."""
    build.built("backstair.exe")
    path = build.folder / f"src/CMakeFiles/backstair_objects.dir/{source.relative_to(ROOT / 'src')}"
    code = run(tool("llvm-objdump-19"), "-d", "--no-show-raw-insn", f"{path}.obj").stdout
    unwind = run(tool("llvm-readobj-19"), "--unwind", f"{path}.obj").stdout
    instructions = re.findall(r"^ *([0-9a-f]+:\s+(?!nop|int3)\w[^<#\n]*)", code, re.M)
    return ([" ".join(line.split()) for line in instructions],
            re.findall(r"^ *((?:0x\w+|PrologSize|Frame\w+): .*)", unwind, re.M))


@pytest.mark.parametrize("source", sorted(ROOT.glob("src/**/windows/*.S")), ids=lambda p: p.name)
def test_each_assembly_file_has_the_same_in_masm(source):
    code, unwind = assembled(CLANG_CL, source.with_suffix(".asm"))
    assert (code, unwind) == assembled(GCC, source) and len(code) > 10 and len(unwind) > 3


def exports(image):
    listing = run(tool("llvm-readobj-19"), "--coff-exports", image).stdout
    return set(re.findall(r"Name: (\S+)", listing))


@pytest.mark.parametrize("build, dll", [(GCC, "libbackstair.dll"), (CLANG_CL, "backstair.dll")],
                         ids=["gcc", "clang_cl"])
def test_only_the_dll_exports(build, dll):
    text = "".join(header.read_text() for header in HEADERS
                   if header.stem not in ("kernel", "libdw", "llvm"))
    assert exports(build.built(dll)) == set(re.findall(r"^BKS_API .*?(bks_\w+)\(", text, re.M))
    assert not exports(build.built("backstair.exe")) | exports(build.built("windows_memory.exe"))
    directives = run(tool("llvm-readobj-19"), "--coff-directives", build.static_library()).stdout
    assert not re.search(r"(?i)[-/](export|defaultlib):", directives)


def test_the_dll_and_the_command_each_have_their_pdb():
    for image, name in [("backstair.dll", "backstair.pdb"),
                        ("backstair.exe", "backstair-command.pdb")]:
        path = CLANG_CL.built(image)
        record = run(tool("llvm-readobj-19"), "--coff-debug-directory", path).stdout
        summary = run(tool("llvm-pdbutil-19"), "dump", "--summary", path.with_name(name)).stdout
        last = re.search(r"GUID: \{.*-(\w+)\}", summary)[1]
        assert f"/{name}\n" in record and last in record.replace(" ", "")
