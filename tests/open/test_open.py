"""Dumps as people store them: of each kind, compressed by the real tools, and through pipes."""

import os
import random
import resource
import shutil
import socket
import struct
import subprocess
import threading

import pytest

from compatibility.dumps import STORED
from kernel.toy import Build, Toy, flatten
from support import cores, harness, minidump
from support.harness import backstair, built, run, tool

PACKERS = ["gzip", "xz", "lz4", "zstd"]
KINDS = ["core", "minidump", "vmcore", "kdump", "flattened", "raw"]
each_packer = pytest.mark.parametrize("packer", [*PACKERS, "bzip2"])


def pack(packer, data, *options):
    return subprocess.run([tool(packer), "-c", "-1", *options], input=data, check=True,
                          stdout=subprocess.PIPE).stdout


def write(path, data):
    path.write_bytes(data)
    return path


def outcome(*arguments, **options):
    done = backstair(*arguments, "--json", **options)
    return done.stdout, done.stderr


def refusal(path, **options):
    done = backstair("stack", path, status=1, **options)
    assert done.stderr.startswith(f"backstair: {path}: ") and "/proc/self" not in done.stderr
    assert not done.stdout
    return done.stderr


def piped(script, path):
    """Runs a line of bash in which $0 is the command and $1 the file."""
    done = run(tool("bash"), "-c", script, built("backstair"), path)
    return done.stdout, done.stderr


@pytest.fixture(scope="module")
def core():
    return (STORED / "registry-1.0.core").read_bytes()


@pytest.fixture(scope="module")
def dumps(core, tmp_path_factory):
    built("libbackstair-kernel.so")
    toy = Toy(Build(tmp_path_factory.mktemp("toy"), "x86_64")).add_btf().add_kallsyms()
    return {"core": core, "minidump": (STORED / "registry-1.0.dmp").read_bytes(),
            "vmcore": toy.elf(), "kdump": toy.kdump(), "flattened": flatten(toy.kdump()),
            "raw": toy.raw()}


@pytest.fixture(scope="module")
def long_core(core):
    """A core whose last 9 MB, which nothing needs, span several blocks of every format."""
    noise = random.Random(1)
    return core + b"".join(noise.randbytes(1000) + bytes(9000) for _ in range(900))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["stack", "regions", "stackmap"])
def test_every_kind_in_every_wrapping(dumps, tmp_path, kind, command):
    path = write(tmp_path / "dump", dumps[kind])
    plain = outcome(command, path)
    assert f'"{kind if kind in KINDS[:2] else "kernel"}"' in plain[0]
    assert piped(f'cat "$1" | "$0" {command} - --json', path) == plain
    for packer in PACKERS:
        write(path, pack(packer, dumps[kind]))
        assert outcome(command, path) == plain, packer
        assert piped(f'cat "$1" | "$0" {command} - --json', path) == plain, packer


@pytest.mark.parametrize("script", [
    '"$0" stack - --json <"$1"', '"$0" stack /dev/stdin --json <"$1"',
    'cat "$1" | "$0" stack /dev/stdin --json', '"$0" stack <(cat "$1") --json',
    '(head -c 2 "$1"; sleep .1; tail -c +3 "$1") | "$0" stack - --json',
    'mkfifo "$1.fifo"; (sleep .1; cat "$1" >"$1.fifo") & "$0" stack "$1.fifo" --json'])
@pytest.mark.parametrize("is_packed", [False, True])
def test_each_way_to_pipe(core, tmp_path, script, is_packed):
    plain = outcome("stack", write(tmp_path / "plain", core))
    assert piped(script, write(tmp_path / "dump", pack("xz", core) if is_packed else core)) == plain


def test_a_socket_as_the_standard_input(core, tmp_path):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        writer = threading.Thread(target=lambda: (ours.sendall(core), ours.close()))
        writer.start()
        assert outcome("stack", "-", stdin=theirs) == outcome("stack", write(tmp_path / "c", core))
        writer.join()


@each_packer
def test_several_members(core, tmp_path, packer):
    parts = core[:3], core[3:1000], core[1000:]
    assert outcome("stack", write(tmp_path / "dump", b"".join(pack(packer, p) for p in parts))) == (
        outcome("stack", write(tmp_path / "plain", core)))


def test_skippable_frames_and_two_layers(core, tmp_path):
    plain = outcome("stack", write(tmp_path / "plain", core))
    skip = struct.pack("<III", 0x184D2A50, 4, 0)
    for data in (pack("pzstd", core), skip + pack("zstd", core) + skip,
                 pack("lz4", core[:99]) + skip + pack("lz4", core[99:]),
                 pack("lz4", core, "-l"), pack("lz4", core, "-BD", "-BX", "-B4"),
                 pack("gzip", pack("zstd", core))):
        assert outcome("stack", write(tmp_path / "dump", data)) == plain


@each_packer
def test_a_cut_stream_is_read_with_a_warning(long_core, tmp_path, packer):
    plain = harness.backstair_json("stack", write(tmp_path / "plain", long_core))
    data = pack(packer, long_core)
    for size in (len(data) * 2 // 3, len(data) - 2):
        cut = harness.backstair_json("stack", write(tmp_path / "dump", data[:size]))
        assert cut["threads"] == plain["threads"]
        assert set(cut["warnings"]) == {f"the {packer} stream is cut short", *plain["warnings"]}
    assert "stream is cut short" in refusal(write(tmp_path / "dump", data[:40]))


@each_packer
def test_a_damaged_stream_is_refused(long_core, tmp_path, packer):
    data = pack(packer, long_core)
    damaged = data[:20] + b"\xff" * 100 + data[120:]
    assert "cannot be unpacked" in refusal(write(tmp_path / "dump", damaged))


def test_what_is_no_dump(tmp_path):
    for content, cause in [(b"", "is empty"), (b"hello", "not a core"),
                           (b"ProblemType: Crash\nCoreDump: base64\n", "apport-unpack"),
                           (b"\x7fELF", "ELF header is cut short"), (b"MDMP", "minidump"),
                           (b"x" * (2 << 20), "not a core")]:
        for data in (content, pack("gzip", content)):
            assert cause in refusal(write(tmp_path / "dump", data))
    assert "is empty" in refusal("-", input="")
    assert "not a regular file or a pipe" in refusal("/dev/zero")


def test_the_copy_is_sparse_and_nameless(core, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with subprocess.Popen([built("backstair"), "stack", "-"], stdin=subprocess.PIPE,
                          stdout=subprocess.DEVNULL,
                          env={**os.environ, "TMPDIR": scratch}) as child:
        child.stdin.write(core + bytes(32 << 20) + b"x" * (1 << 20))
        child.stdin.flush()
        links = [f"/proc/{child.pid}/fd/{name}" for name in os.listdir(f"/proc/{child.pid}/fd")]
        [copy] = [os.stat(link) for link in links if os.readlink(link).startswith(str(scratch))]
        assert copy.st_size > 32 << 20 and copy.st_blocks * 512 < 4 << 20
        assert not list(scratch.iterdir())
    assert child.returncode == 0


def test_unpacking_is_bounded(long_core, tmp_path):
    path = write(tmp_path / "dump", pack("zstd", long_core))
    assert "set TMPDIR" in refusal(path, env={"TMPDIR": tmp_path / "absent"})
    assert "over 1048576 bytes" in refusal(
        path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert "1 GiB of zeros" in refusal(write(path, pack("zstd", bytes(32 << 20)) * 4096))


def test_a_full_disk(core, tmp_path):
    if run(tool("unshare"), "-rm", "true", status=None).returncode:
        harness.missing("a user namespace")
    path = write(tmp_path / "dump", pack("zstd", core + b"x" * (2 << 20)))
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=1m none "$TMPDIR" && "$@"'
    done = run("unshare", "-rm", "sh", "-c", script, "sh",
               built("backstair"), "stack", path, env={"TMPDIR": tmp_path / "small"}, status=1)
    assert "No space left on device; set TMPDIR" in done.stderr


def test_images_are_found_beside_a_compressed_minidump(tmp_path):
    image = tmp_path / "image.dll"
    run(tool("x86_64-w64-mingw32-gcc"), "-shared", "-nostdlib", "-Wl,--no-insert-timestamp,-e,f",
        "-xc", "-", "-o", image, input="int f(void) { return 0; }")
    headers = image.read_bytes()
    [size] = struct.unpack_from("<I", headers, struct.unpack_from("<I", headers, 0x3c)[0] + 80)
    path = tmp_path / "dump"
    minidump.forge(path, [(1 << 32, r"C:\image.dll", b"")], [((1 << 32) + 0x1000, 0x8000)],
                   bytes(64), image_size=size)
    plain = outcome("stack", path)
    assert '"f"' in plain[0]
    write(path, pack("gzip", path.read_bytes()))
    assert outcome("stack", path) == outcome("stack", "./dump", cwd=tmp_path) == plain
    assert outcome("stack", "dump", cwd=tmp_path) == plain
    image.unlink()
    assert '"f"' not in outcome("stack", path)[0]


def test_a_kernel_is_no_core(dumps, tmp_path):
    path = write(tmp_path / "dump", dumps["vmcore"])
    assert "a kernel's dump" in run(built("open_static"), path, "core", status=1).stdout


def test_a_core_with_physical_addresses_is_still_one(core, tmp_path):
    data, header = bytearray(core), cores.HEADER.unpack_from(core)
    for at in range(header[5], header[5] + header[10] * cores.SEGMENT.size, cores.SEGMENT.size):
        data[at + 24:at + 32] = data[at + 16:at + 24]
    assert run(built("open_static"), write(tmp_path / "dump", data), "core").stdout == "core\n"


def test_kernel_options_reach_a_compressed_dump(dumps, tmp_path):
    path = write(tmp_path / "dump", pack("zstd", dumps["raw"]))
    tasks = harness.backstair_json("stack", path, "--pid", 3)["threads"]
    assert [task["id"] for task in tasks] == [3]


def test_static_programs(dumps, tmp_path):
    assert run(built("open_static"), write(tmp_path / "c", pack("xz", dumps["core"]))).stdout == (
        "core\n")
    path = write(tmp_path / "dump", dumps["vmcore"])
    assert "must link libbackstair-kernel" in run(built("open_static"), path, status=1).stdout
    assert run(built("open_static_kernel"), path).stdout == "kernel\n"


@pytest.mark.unsanitized  # a sanitizer's own dlopen() is preloaded
def test_an_absent_library_is_named(dumps, tmp_path):
    """A library that is not what its name says stands for one that is absent."""
    folder = tmp_path / "lib"
    folder.mkdir()
    shutil.copy(built("libbackstair.so.1"), folder)
    for name in ("libarchive.so.13", "libbackstair-kernel.so.1"):
        (folder / name).touch()
    env = {"LD_LIBRARY_PATH": folder}
    backstair("stack", write(tmp_path / "dump", dumps["core"]), env=env)
    for data, name in [(dumps["vmcore"], "libbackstair-kernel"),
                       (pack("gzip", dumps["core"]), "libarchive")]:
        assert f"install {name}" in refusal(write(tmp_path / "dump", data), env=env)
    assert "install libarchive" in refusal("-", input="x", env=env)
    (folder / "libbackstair-kernel.so.1").unlink()
    shutil.copy(built("libbackstair-kernel.so.1"), folder)
    backstair("stack", write(tmp_path / "dump", dumps["raw"]), env=env)


def test_a_plain_core_loads_neither(core, tmp_path):
    def loaded(data):
        return backstair("stack", write(tmp_path / "dump", data), env={"LD_DEBUG": "files"}).stderr
    assert "libarchive" in loaded(pack("gzip", core))
    assert "libarchive" not in loaded(core) and "libbackstair-kernel" not in loaded(core)
