"""The released flags, JSON keys and words. Add each new one here; never change or remove one."""

import ctypes
import json
import re
import struct

import pytest

from compatibility.dumps import NT_PRSTATUS, STORED
from ia64 import binutils
from kernel.toy import Build, Toy, words
from kernel.toy_process import ToyWithProcess, build_options
from kernel.toy_story import add_mutex, add_new_log, record
from support import cores, helps, minidump
from support.harness import ROOT, backstair, backstair_json, built, run, tool

pytestmark = pytest.mark.unsanitized  # it loads the library into Python

# "=" marks a flag that takes a value.
OPENING = "--help --json --exe= --search= --sysroot= --symbol-server= --symbol-cache="
FLAGS = {
    "backstair stack": f"""{OPENING} --thread= --max-frames= --group --raw --no-lines --no-demangle
        --all-frames --full-names --no-disturb
        --no-guess --color= --folded --samples= --interval= --vmlinux= --registers= --low-ram=
        --pid= --cpu= --state= --user""",
    "backstair log": "--help --json --low-ram=",
    "backstair regions": f"{OPENING} --pid=",
    "backstair stackmap": f"{OPENING} --id= --arch= --pid=",
    "backstair profile": """--help --search= --sysroot= --rate= --duration= --waiting
        --stack-size= --output= --by-thread --no-lines""",
    "backstair tables": "--help --json --at= --derive",
    "backstair verify": "--help --only=",
    "backstair-lli": "--help --version --engine= --load= --llvm= --no-uwtable"}

REGISTERS = [*"rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip rflags".split(),
             *(f"x{number}" for number in range(31)), "sp", "pc", "pstate"]

# By command and object, each key with its type. An address is a string that begins with 0x.
TARGET = {"target": "kind:str arch:str"}
KEYS = {
    "stack": {
        "": "schema:int warnings[]:str",
        "target": "kind:str arch:str release:str kaslr_offset:address taint:str panic:str",
        "stacks[]": "stack:str count:int",
        "threads[]": """id:int name:str state:str cpu:int crashed:bool signal:int signal_name:str
            fault_address:address stop:str stop_detail:str stop_address:address user_pc:address
            user_sp:address waited_ms:int deadlock[]:int fast_fail:int fast_fail_name:str""",
        "threads[].lock": "kind:str address:address owner:int owner_name:str",
        "threads[].identical[]": "id:int name:str",
        "threads[].frames[]": """pc:address function:str offset:int inlined:bool jit:bool module:str
            module_offset:address file:str line:int method:str guessed:bool
            interrupted:bool interrupted_by:str fault_address:address user:bool""",
        "threads[].frames[].registers": " ".join(f"{name}:address" for name in REGISTERS)},
    "log": {
        "": "schema:int warnings[]:str",
        "target": "kind:str arch:str release:str kaslr_offset:address taint:str panic:str",
        "records[]": "time_us:int level:int facility:int text:str"},
    "regions": {
        "": "schema:int", **TARGET,
        "regions[]": """id:str name:str start:address end:address size:int frame_pointers:bool
            contents[]:str""",
        "regions[].functions[]": "name:str address:address size:int"},
    "stackmap": {
        "": "schema:int", **TARGET,
        "records[]": "id:str function:str offset:int address:address stack_size:int",
        "records[].locations[]": """kind:str size:int register:str offset:int bit_offset:int
            value:str""",
        "records[].live_outs[]": "register:str size:int"},
    "tables": {
        "": "schema:int arch:str",
        "functions[]": "start:address end:address table:str records[]:str",
        "functions[].rows[]": "start:address end:address cfa:str interrupted:bool signed:bool",
        "functions[].rows[].registers": "x30:str ip:str cfm:str"}}

# A made-up kernel has no clock, so kernel/test_story.py checks this one in real guests.
IN_GUESTS_ALONE = {"threads[].waited_ms:int"}

# In the order of their enumerators.
WORDS = {
    "bks_stop_name": """none end_of_stack frame_limit no_module no_unwind_table bad_unwind_table
        unmapped_memory not_in_dump unknown_register bad_stack null_return_address missing_image
        mismatched_image no_registers no_memory swapped_out never_read""",
    "bks_method_name": """context dwarf win64 orc frame_pointer stub leaf epilogue ia64 derived scan
        go"""}

CORE = STORED / "registry-1.0.core"


def test_flags():
    assert {command: {name + "=" * bool(value) for name, value in helps.options(command).items()}
            for command in helps.commands()} == {k: set(v.split()) for k, v in FLAGS.items()}


def test_short_flags():
    assert {(command, name) for command in helps.commands()
            for name in re.findall(r"^  (-\w) ", helps.text(command), re.M)
            } == {("backstair profile", "-o")}


def keys_in(value, path=""):
    if isinstance(value, dict):
        return {key for name, inner in value.items() for key in keys_in(inner, f"{path}.{name}")}
    if isinstance(value, list):
        return {key for inner in value for key in keys_in(inner, f"{path}[]")}
    kind = "address" if str(value).startswith("0x") else type(value).__name__
    return {f"{path[1:]}:{kind}"}


def assert_keys(command, *documents):
    assert all(document["schema"] == 1 for document in documents)
    assert set().union(*map(keys_in, documents)) == {
        f"{path}.{key}".lstrip(".") for path, keys in KEYS[command].items() for key in keys.split()
    } - IN_GUESTS_ALONE


def test_every_key_in_the_sources_is_recorded():
    """The other tests see only the keys that their inputs bring out."""
    written = {key for path in (ROOT / "tools").rglob("*.c")
               for key in re.findall(r'\bjson_\w+\(\s*"(\w+)"', path.read_text())}
    recorded = {word for objects in KEYS.values() for path, keys in objects.items()
                for word in re.findall(r"\w+", path) + re.findall(r"(\w+)(?:\[\])?:", keys)}
    assert "schema" in written and written - recorded == set()


def with_lost_threads(folder):
    """Two more threads with one stack, which stops in the program, whose file is missing."""
    core = cores.Core(CORE)
    [status] = [body for _, kind, body in core.notes if kind == NT_PRSTATUS]
    for thread in (4243, 4242):
        body = bytearray(status)
        struct.pack_into("<I", body, 32, thread)
        struct.pack_into("<Q", body, 112 + 16 * 8, core.segments[0].address + 0x1000)
        core.notes.append((b"CORE\0", NT_PRSTATUS, bytes(body)))
    return core.write(folder / "core")


def with_fast_fail(folder):
    dump = minidump.Minidump(minidump.forge(folder / "x.dmp", [], [(0x1000, 0x20000)], bytes(8)))
    dump.set_stream(minidump.EXCEPTION, struct.pack("<I4xI20xI4xQ120x", 1, 0xc0000409, 1, 7))
    return dump.save(folder / "x.dmp")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    built("libbackstair-kernel.so")
    folder = tmp_path_factory.mktemp("toy")
    return Build(folder, "x86_64", *build_options(folder, "x86_64"))


def after_a_panic(kernel, folder):
    """Task 1 waits for itself, and task 3 has faulted."""
    toy = Toy(kernel)
    add_mutex(toy, 1, [1])
    sp = toy.enter(3, "entry_syscall", "do_syscall")
    mark = toy.pt_regs(sp - 512, kernel.after_call["wait_here"], sp, sp)
    toy.switch_out(3, toy.records(sp - 512, mark, "exc_page_fault", "die"))
    add_new_log(toy, [record(f"BUG: unable to handle page fault for address: {8:016x}"),
                      record("Oops: 0000 [#1] SMP"), record(f"RSP: 0018:{sp:016x} EFLAGS: 0"),
                      record("Kernel panic - not syncing: why", 0)])
    toy.add_variable("tainted_mask", words(1))
    (folder / "panic").write_bytes(toy.add_btf().add_kallsyms().elf())
    return folder / "panic"


def with_aarch64_registers(folder):
    kernel = Build(folder, "aarch64", *build_options(folder, "aarch64"))
    (folder / "aarch64").write_bytes(ToyWithProcess(kernel, "maple").elf())
    return folder / "aarch64"


def test_keys_of_log(kernel, tmp_path):
    dump = after_a_panic(kernel, tmp_path)
    dump.write_bytes(dump.read_bytes()[:-1])  # for a warning
    assert_keys("log", backstair_json("log", dump))


def test_keys_of_stack(kernel, tmp_path):
    (tmp_path / "ram").write_bytes(Toy(kernel).add_btf().add_kallsyms().raw())
    (tmp_path / "user").write_bytes(ToyWithProcess(kernel, "maple").elf())
    assert_keys("stack", backstair_json("stack", CORE), backstair_json("stack", CORE, "--folded"),
                backstair_json("stack", with_lost_threads(tmp_path), "--group", "--no-guess"),
                backstair_json("stack", tmp_path / "ram"),
                backstair_json("stack", tmp_path / "user", "--user"),
                backstair_json("stack", with_aarch64_registers(tmp_path), "--user"),
                backstair_json("stack", after_a_panic(kernel, tmp_path)),
                backstair_json("stack", with_fast_fail(tmp_path)))


@pytest.mark.parametrize("command", ["regions", "stackmap"])
def test_keys_of_a_jit(command):
    assert_keys(command, backstair_json(command, CORE))


def test_keys_of_tables(tmp_path):
    run(tool("aarch64-linux-gnu-gcc"), "-shared", "-nostdlib", "-xassembler", "-", "-o",
        tmp_path / "signed.so",
        input=".cfi_startproc; .cfi_signal_frame; nop; .cfi_negate_ra_state\n"
        ".cfi_offset 30, -8; ret; .cfi_endproc\n")
    built("ia64_probe")
    itanium = binutils.link(tmp_path / "ia64", '.include "macros.s"\nenter _start\nleave _start\n')
    assert_keys("tables", backstair_json("tables", tmp_path / "signed.so"),
                backstair_json("tables", itanium))


def test_a_changed_type_is_noticed():
    changed = backstair("stackmap", CORE, "--json").stdout.replace('"9007199254740993"', "1")
    with pytest.raises(AssertionError):
        assert_keys("stackmap", json.loads(changed))


@pytest.mark.parametrize("name", WORDS)
def test_words(name):
    function = getattr(ctypes.CDLL(built("libbackstair.so")), name)
    function.restype = ctypes.c_char_p
    words = WORDS[name].split()
    assert [function(value).decode() for value in range(len(words))] == words
