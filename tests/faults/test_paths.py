"""No path from a target leads to an open FIFO or device. strace lists the paths that the command
tries, a trap is set at each, and strace then shows what was opened."""

import contextlib
import os
import pathlib
import re
import shutil
import stat
import struct

import pytest

from limits.forge import Core, Library
from support import harness, minidump
from symbol.stacks import NEST, blocked, compile_program

pytestmark = pytest.mark.unsanitized  # LeakSanitizer cannot run under a tracer.
each_trap = pytest.mark.parametrize("kind",
                                    ["fifo", "device", "link to a terminal", "link to /proc"])


def strace(log, *command):
    harness.run(harness.tool("strace"), "-f", "-y", "-s", "4096", "-o", log, "-e", "trace=%file",
                *command, status=None, timeout=60)
    return log.read_text()


def opened(log):
    """O_PATH only holds a name: neither a driver nor a FIFO's other end hears of it."""
    return {found[1] for line in log.splitlines() if "O_PATH" not in line
            and (found := re.search(r"open.* = \d+<(.*)>$", line))}


@contextlib.contextmanager
def traps(kind, paths):
    """Yields what strace would print for a descriptor of each."""
    terminal, other_end = os.openpty()
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if kind == "fifo":
                os.mkfifo(path)
            elif kind == "device":
                try:
                    os.mknod(path, stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
                except PermissionError:  # the terminal is a device too
                    path.symlink_to(os.ttyname(other_end))
            else:
                path.symlink_to(os.ttyname(other_end) if "terminal" in kind
                                else f"/proc/{os.getpid()}/comm")
        yield {str(path.resolve()) for path in paths}
    finally:
        os.close(terminal)
        os.close(other_end)


def check(kind, folder, *arguments, expected, spare=()):
    """Sets traps at each path in `folder` that the command tries, but for those in `spare`.
    `expected` are ends of paths that must be among them."""
    log = folder.with_name(folder.name + ".log")
    command = [harness.built("backstair"), "stack", *arguments]
    tried = {pathlib.Path(os.path.normpath(path))
             for path in re.findall(rf'"({re.escape(str(folder))}/[^"]*)"', strace(log, *command))}
    paths = [path for path in tried if not path.is_dir() and path not in (*spare, *arguments)
             and not any(path in other.parents for other in tried)]
    for end in expected:
        assert any(str(path).endswith(end) for path in paths), (end, paths)
    with traps(kind, paths) as forbidden:
        calls = strace(log, *command)
    assert calls.endswith("+++ exited with 0 +++\n")
    assert not opened(calls) & forbidden


def test_strace_sees_a_device_that_is_opened(tmp_path):
    with traps("link to a terminal", [tmp_path / "trap"]) as forbidden:
        assert opened(strace(tmp_path / "log", "head", "-c0", tmp_path / "trap")) >= forbidden


@each_trap
def test_modules_of_a_core(kind, nest, tmp_path):
    for name in "root", "search":
        (tmp_path / name).mkdir()
    check(kind, tmp_path, nest.core, "--sysroot", tmp_path / "root", "--search",
          tmp_path / "search", "--no-lines", expected=["/nest", "/libc.so.6", "/lines", ".debug"])


@each_trap
@pytest.mark.parametrize("victim", ["lines", "shared"])
def test_debug_links_and_dwz(kind, victim, nest, tmp_path):
    files = [pathlib.Path(shutil.copy(nest.folder / name, tmp_path))
             for name in ("nest", "lines", "shared")]
    check(kind, tmp_path, nest.core, "--exe", files[0], expected=[victim],
          spare=[file for file in files if file.name != victim])


def add_alt_link(path, section, target):
    """Gives the file a link to a dwz file, and makes its names refer to that."""
    link, abbreviations = path.with_name("link"), path.with_name("abbreviations")
    link.write_bytes(bytes(target) + b"\0" + bytes(20))
    table = ".debug_abbrev" + (".dwo" if path.suffix == ".dwo" else "")
    harness.run(harness.tool("objcopy"), f"--dump-section={table}={abbreviations}", path)
    # DW_AT_name goes from DW_FORM_strp or DW_FORM_strx to DW_FORM_strp_sup.
    abbreviations.write_bytes(re.sub(rb"\x03[\x0e\x1a]", b"\x03\x1d", abbreviations.read_bytes()))
    harness.run(harness.tool("objcopy"), f"--update-section={table}={abbreviations}",
                f"--add-section={section}={link}", path)


@each_trap
def test_split_dwarf(kind, tmp_path):
    program = compile_program(NEST, tmp_path / "nest", "-g", "-gsplit-dwarf")
    with blocked(program) as process:
        check(kind, tmp_path, process.pid, expected=[".dwo", ".dwp"], spare=[program])


@pytest.mark.parametrize("section", [".gnu_debugaltlink", ".zgnu_debugaltlink"])
def test_libdw_follows_no_link_by_itself(section, tmp_path):
    program = compile_program(NEST, tmp_path / "nest", "-g")
    add_alt_link(program, section, tmp_path / "trap")
    with blocked(program) as process, traps("fifo", [tmp_path / "trap"]):
        assert "wait_here" in harness.backstair("stack", process.pid, timeout=60).stdout


def test_libdw_follows_no_link_in_a_vmlinux(toy, tmp_path):
    vmlinux = pathlib.Path(shutil.copy(toy.build.vmlinux, tmp_path))
    add_alt_link(vmlinux, ".gnu_debugaltlink", tmp_path / "trap")
    (tmp_path / "dump").write_bytes(toy.elf())
    with traps("fifo", [tmp_path / "trap"]):
        done = harness.backstair("stack", tmp_path / "dump", "--vmlinux", vmlinux, timeout=60)
    assert "module_wait" in done.stdout


@each_trap
def test_perf_maps_and_jitdumps(kind, foreign_jit, tmp_path):
    check(kind, tmp_path, foreign_jit.pid, "--search", tmp_path, "--no-lines",
          expected=[".map", ".dump"])


@each_trap
def test_kernel_modules(kind, toy, tmp_path):
    (tmp_path / "dump").write_bytes(toy.elf())
    folder = tmp_path / "files"
    folder.mkdir()
    shutil.copy(toy.build.module, folder)
    check(kind, folder, tmp_path / "dump", "--vmlinux", toy.build.vmlinux, "--search", folder,
          expected=[".ko"])


@each_trap
def test_images_and_pdbs_of_a_minidump(kind, tmp_path):
    codeview = b"RSDS" + bytes(range(16)) + struct.pack("<I", 1) + b"C:\\app.pdb\0"
    dump = minidump.forge(tmp_path / "crash.dmp", [(0x400000, "C:\\bin\\app.exe", codeview)],
                          [(0x401000, 0x10000)], bytes(64))
    check(kind, tmp_path, dump, "--search", tmp_path, expected=["/app.exe", "/app.pdb"])


@pytest.mark.slow
def test_windows_opens_no_device_and_asks_no_other_machine(wine, tmp_path):
    """Wine takes a share from a folder of its prefix."""
    (tmp_path / "f.s").write_text(".type f, @function\nf: nop; nop\n.size f, 2\n")
    library = Library(tmp_path / "f.so", tmp_path / "f.s")
    host = wine.prefix / "dosdevices/unc" / f"mock{os.getpid()}"
    host.mkdir(parents=True)

    def stack(path, *options):
        core = Core().load_library(library, path=path).thread(library.inside("f"))
        core.write(tmp_path / "core")
        done = wine.run("backstair.exe", "stack", wine.path(tmp_path / "core"), *options)
        return done.stdout + done.stderr
    try:
        (host / "share").symlink_to(tmp_path)
        remote = f"//{host.name}/share/f.so"
        assert "f+0x1" in stack(remote, "--search", rf"\\{host.name}\share")
        assert f"no file for {remote}" in stack(remote)
        assert "/lib/NUL: not a regular file" in stack("/lib/NUL")
    finally:
        shutil.rmtree(host)


def run_with_truncation(file, *arguments):
    """Has gdb stop the command once it has begun to name frames, and empty `file`."""
    return harness.run(
        harness.tool("gdb"), "-nx", "-batch", "-readnever", "-ex", "handle SIGBUS nostop noprint",
        "-ex", "set breakpoint pending on", "-ex", f"tbreak {arguments[0]}", "-ex", "run",
        "-ex", f"python open({str(file)!r}, 'w').close()", "-ex", "continue",
        "--args", harness.built("backstair"), "stack", *arguments[1:])


def test_a_perf_map_may_be_truncated_while_it_is_read(foreign_jit, tmp_path):
    copy = pathlib.Path(shutil.copy(foreign_jit.perf_map, tmp_path))
    done = run_with_truncation(copy, "bks_perf_map_read", foreign_jit.pid, "--search", tmp_path,
                               "--no-lines")
    assert copy.stat().st_size == 0
    assert "inner+0x6" in done.stdout and "exited normally" in done.stdout


def test_the_command_says_that_a_mapped_file_was_truncated(nest, tmp_path):
    copy = pathlib.Path(shutil.copy(nest.core, tmp_path))
    done = run_with_truncation(copy, "bks_cursor_init_thread", copy)
    assert "a file was truncated" in done.stderr and "exited with code 01" in done.stdout
