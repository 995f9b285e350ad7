"""The released flags, JSON keys and words. Add each new one here; never change or remove one."""

import ctypes
import json
import struct

import pytest

from compatibility.dumps import NT_PRSTATUS, STORED
from kernel.toy import Build, Toy
from support import cores, helps
from support.harness import backstair, backstair_json, built, run, tool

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

# By command and object, each key with its type. An address is a string that begins with 0x.
TARGET = {"target": "kind:str arch:str"}
KEYS = {
    "stack": {
        "": "schema:int warnings[]:str",
        "target": "kind:str arch:str release:str kaslr_offset:address",
        "stacks[]": "stack:str count:int",
        "threads[]": """id:int name:str state:str cpu:int crashed:bool signal:int signal_name:str
            fault_address:address stop:str stop_detail:str stop_address:address user_pc:address
            user_sp:address""",
        "threads[].identical[]": "id:int name:str",
        "threads[].frames[]": """pc:address function:str offset:int inlined:bool jit:bool module:str
            module_offset:address file:str line:int method:str guessed:bool
            interrupted:bool""",
        "threads[].frames[].registers": " ".join(f"{name}:address" for name in """rax rbx rcx rdx
            rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip rflags""".split())},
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
        "functions[]": "start:address end:address table:str",
        "functions[].rows[]": "start:address end:address cfa:str interrupted:bool signed:bool",
        "functions[].rows[].registers": "x30:str"}}

# In the order of their enumerators.
WORDS = {
    "bks_stop_name": """none end_of_stack frame_limit no_module no_unwind_table bad_unwind_table
        unmapped_memory not_in_dump unknown_register bad_stack null_return_address missing_image
        mismatched_image no_registers no_memory swapped_out never_read""",
    "bks_method_name": "context dwarf win64 orc frame_pointer stub leaf epilogue"}

CORE = STORED / "registry-1.0.core"


def test_flags():
    assert {command: {name + "=" * bool(value) for name, value in helps.options(command).items()}
            for command in helps.commands()} == {k: set(v.split()) for k, v in FLAGS.items()}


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
        f"{path}.{key}".lstrip(".") for path, keys in KEYS[command].items() for key in keys.split()}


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


def test_keys_of_stack(tmp_path):
    built("libbackstair-kernel.so")
    (tmp_path / "ram").write_bytes(Toy(Build(tmp_path, "x86_64")).add_btf().add_kallsyms().raw())
    assert_keys("stack", backstair_json("stack", CORE), backstair_json("stack", CORE, "--folded"),
                backstair_json("stack", with_lost_threads(tmp_path), "--group", "--no-guess"),
                backstair_json("stack", tmp_path / "ram"))


@pytest.mark.parametrize("command", ["regions", "stackmap"])
def test_keys_of_a_jit(command):
    assert_keys(command, backstair_json(command, CORE))


def test_keys_of_tables(tmp_path):
    run(tool("aarch64-linux-gnu-gcc"), "-shared", "-nostdlib", "-xassembler", "-", "-o",
        tmp_path / "signed.so",
        input=".cfi_startproc; .cfi_signal_frame; nop; .cfi_negate_ra_state\n"
        ".cfi_offset 30, -8; ret; .cfi_endproc\n")
    assert_keys("tables", backstair_json("tables", tmp_path / "signed.so"))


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
