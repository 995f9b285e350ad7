import pytest

from support import harness

SOURCE = """
extern int elsewhere(int *);
__attribute__((section(".a_long_section_name"))) int counter = 1;
__declspec(dllexport) int exported(int n) { int own[40]; *own = n; return elsewhere(own) + 1; }
int a_function_with_a_long_name(int n) { return exported(n) + exported(n + 1); }
__attribute__((noinline)) int elsewhere(int *cells) { return cells[counter]; }
"""


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A folder with small.obj, big.obj, small.dll and the 32-bit old.dll."""
    folder = tmp_path_factory.mktemp("pe")
    (folder / "small.c").write_text(SOURCE)
    harness.run(harness.tool("x86_64-w64-mingw32-gcc"), "-c", "-Wa,-mbig-obj", "small.c", "-o",
                "big.obj", cwd=folder)
    for name, cpu in [("small", "x86_64"), ("old", "i686")]:
        harness.run(harness.tool("clang-19"), f"--target={cpu}-pc-windows-msvc", "-O1", "-c",
                    "small.c", "-o", f"{name}.obj", cwd=folder)
        harness.run(harness.tool("lld-link-19"), "/dll", "/noentry", "/nodefaultlib", "/debug",
                    "/debug:symtab", "/pdbaltpath:small.pdb", "/export:forwarded=other.function",
                    f"{name}.obj", cwd=folder)
    return folder
