"""Zydis and objdump judge what the decoders say of each instruction."""

import random
import re

from support.harness import built, run, tool

NONE, SP = 255, 31
# Their first operand is read, not written.
READERS = re.compile(r"st(?!l?x[rp])|cmp|cmn|tst|ccm|cbn?z|tbn?z|bl?r|ret|rmif|setf|cterm|wf|cpy|"
                     r"set[gpme]|swp|ld(add|clr|eor|set|[su]m(in|ax))|tstart|ld64b|xpac")
FLOW = {"bl": "call", "b": "jump", "b.al": "jump", "b.nv": "jump", "bc.al": "jump", "bc.nv": "jump"}


def test_x86_64(tmp_path):
    library = run(tool("gcc"), "-print-file-name=libm.so.6").stdout.strip()
    run(tool("objcopy"), "-Obinary", "-j.text", library, tmp_path / "text")
    *complaints, summary = run(built("zydis_judge"), tmp_path / "text").stdout.splitlines()
    assert complaints == [] and int(summary.split()[0]) > 300000


def number(name):
    """The slot of a general register, or None."""
    if name in ("sp", "wsp"):
        return SP
    return int(name[1:]) if re.fullmatch(r"[xw]\d+", name) else None


def check(address, mnemonic, text, effect):
    kind, (reg, second, base, moved, step, offset, written) = effect[0], map(int, effect[1:])
    operands = [word.strip("[]! ") for word in text.split(",")]
    changed = {n for n in range(32) if written >> n & 1} | {moved}
    changed |= {reg, second} if kind == "load" else {reg} if kind in ("set", "sum") else set()
    assert kind != "invalid"
    if re.fullmatch(r"bl?|bc?\..*|[ct]bn?z", mnemonic):
        assert kind == FLOW.get(mnemonic, "branch")
        assert (address + 4 + offset) % 2**64 == int(operands[-1], 16)
    elif re.match(r"(blr|br|ret)(a[ab]z?)?$", mnemonic):
        assert mnemonic.startswith(kind)
    elif number(operands[0]) is not None and not READERS.match(mnemonic) and text[0] != "[":
        assert number(operands[0]) in changed
    memory = re.search(r"\[(x\d+|sp)(?:, #(-?\d+))?\](!|, #(-?\d+)|, x\d+)?", text)
    if memory and memory[3] and not mnemonic.startswith(("cpy", "set")):
        assert number(memory[1]) in changed
    if SP in changed and not mnemonic.startswith(("cpy", "set")):
        assert operands[0] in ("sp", "wsp") or (memory and memory[1] == "sp" and memory[3])
    if kind in ("load", "store"):
        assert (base, offset) == (number(memory[1]), int(memory[2] or 0))
        assert step == (int(memory[4] or memory[2] or 0) if memory[3] else 0)
        assert (kind == "load") == mnemonic.startswith("ld")
        assert reg > SP or reg == number(operands[0])
    if kind == "set" and mnemonic in ("add", "sub"):
        amount = int(operands[2][1:], 16) << 12 * ("lsl #12" in text)
        assert (base, offset) == (number(operands[1]), amount if mnemonic == "add" else -amount)


def test_aarch64(tmp_path):
    (tmp_path / "code").write_bytes(random.Random(1).randbytes(4 * 60000))
    effects = run(built("aarch64_effects"), tmp_path / "code").stdout.splitlines()
    listing = run(tool("aarch64-linux-gnu-objdump"), "-D", "-z", "-bbinary", "-maarch64",
                  "--no-show-raw-insn", tmp_path / "code").stdout
    judged, wrong = 0, []
    for address, mnemonic, text in re.findall(r"^ *(\w+):\t([a-z]\S*)\t?([^/\n]*)", listing, re.M):
        judged += 1
        effect = effects[int(address, 16) // 4]
        try:
            check(int(address, 16), mnemonic, text.strip(), effect.split())
        except (AssertionError, TypeError):
            wrong.append((mnemonic, text, effect))
    assert wrong[:20] == [] and judged > 20000
