"""Runs the few Itanium instructions that the test programs use, and keeps a shadow stack of their
calls. It knows nothing of unwind tables. Stacked registers live in the backing store, as they do in
a core. `break` stands for what Linux does."""

import copy
import struct

MASK = 2**64 - 1
POISON = 0xbadbadbadbad0
EXIT, SIGNAL, SIGNAL_ON_OTHER_STACKS, INTERRUPT, RESUME, BLOCK, SYSTEM_CALL = range(1, 8)
PRESERVED = ["r4", "r5", "r6", "r7", "b1", "b2", "b3", "b4", "b5", "pr", "unat", "lc", "fpsr"]
SCRATCH = ["b0", "b6", "b7", "pfs", *(f"r{n}" for n in (2, 3, 8, 9, 10, 11, *range(14, 32)))]
SIGCONTEXT_SIZE, PT_REGS_SIZE, SWITCH_STACK_SIZE = 2656, 400, 528
SIGCONTEXT = {"ip": 40, "cfm": 48, "unat": 96, "fpsr": 104, "pfs": 112, "pr": 128, "b0": 136,
              "b6": 184, "b7": 192, **{f"r{n}": 200 + 8 * n for n in range(8, 32)}, "r2": 216}
PT_REGS = {"b6": 0, "b7": 8, "r8": 32, "unat": 88, "pfs": 96, "pr": 128, "b0": 136, "r12": 160,
           "fpsr": 176, "r15": 184, "r14": 192, "r2": 200, "r3": 208,
           **{f"r{n}": 88 + 8 * n for n in range(16, 32)}}
SWITCH_STACK = {"unat": 0, "fpsr": 8, **{f"r{n}": 368 + 8 * n for n in range(4, 8)},
                **{f"b{n}": 432 + 8 * n for n in range(6)}, "pfs": 480, "lc": 488, "bsp": 512,
                "pr": 520}
OTHER_STACK, OTHER_STORE = -0x8000, 0x4028  # from the usual ones


def skip(address, count):
    for _ in range(abs(count)):
        address += 8 if count > 0 else -8
        if address % 512 == 504:
            address += 8 if count > 0 else -8
    return address


class Machine:
    def __init__(self, code, symbols, ip, sp, bsp):
        self.code, self.symbols = code, symbols
        self.memory, self.shadow, self.suspended = {}, [], []
        self.registers = {name: 0x1000 + 16 * i for i, name in enumerate(PRESERVED + SCRATCH)}
        self.registers.update(ip=ip, r12=sp, bsp=bsp, cfm=0, pr=1, r0=0)
        self.has_stopped = False

    def place(self, name):
        if name[0] == "r" and int(name[1:]) >= 32:
            assert int(name[1:]) - 32 < self["cfm"] & 127, f"{name} at {self['ip']:x}"
            return self.memory, skip(self["bsp"], int(name[1:]) - 32)
        return self.registers, name.removeprefix("ar.")

    def __getitem__(self, name):
        if name[0] in "-0123456789":
            return int(name, 0) & MASK
        store, key = self.place(name)
        return store.get(key, POISON)

    def __setitem__(self, name, value):
        store, key = self.place(name)
        store[key] = value & MASK

    def frame(self):
        return {"ip": self["ip"], "sp": self["r12"], "bsp": self["bsp"], "cfm": self["cfm"],
                **{name: self[name] for name in PRESERVED}}

    def trace(self):
        return [self.frame(), *reversed(self.shadow)]

    def save(self, layout, address):
        self.memory.update({address + offset: self[name] for name, offset in layout.items()})

    def run(self, steps=10**7):
        while steps and not self.has_stopped:
            self.step()
            steps -= 1
        return self

    def step(self):
        ip = self["ip"]
        predicate, name, operands = self.code[ip]
        self["ip"] = ip + 1 if ip + 1 in self.code else ip - ip % 16 + 16
        if self["pr"] >> predicate & 1:
            getattr(self, "do_" + name.replace(".", "_"))(*operands)

    def do_nop(self, _):
        pass

    def do_stf(self, address, _):
        self.memory[self[address[1:-1]]] = self.memory[self[address[1:-1]] + 8] = POISON

    def do_mov(self, to, source, _mask=None):
        self[to] = self[source]

    do_movl = do_mov

    def do_adds(self, to, first, second):
        old = self[to]
        self[to] = self[first] + self[second]
        if to == "r12" and self[to] > old:  # what is given up may be overwritten at once
            self.memory.update({address: POISON for address in range(old, self[to], 8)})

    def do_st8(self, address, source):
        self.memory[self[address[1:-1]]] = self[source]

    def do_ld8(self, to, address):
        self[to] = self.memory[self[address[1:-1]]]

    def do_cmp_eq(self, yes, no, first, second):
        for name, value in ((yes, self[first] == self[second]), (no, self[first] != self[second])):
            self["pr"] = self["pr"] & ~(1 << int(name[1:])) | value << int(name[1:]) | 1

    def do_alloc(self, to, _, size, local_count, _rotating):
        for index in range(int(size), self["cfm"] & 127):
            self[f"r{32 + index}"] = POISON
        self["cfm"] = int(size) | int(local_count) << 7
        self[to] = self["pfs"]

    def do_br_cond(self, to):
        self["ip"] = self[to] if len(to) == 2 else int(to, 16)

    do_br_few = do_br_many = do_br_cond

    def do_br_call(self, link, to):
        self["ip"] = self[link] = -(-self["ip"] // 16) * 16
        self.shadow.append(self.frame())
        self.push_frame()
        self.do_br_cond(to)

    def push_frame(self):
        self["pfs"] = marker = self["cfm"]
        self["bsp"] = skip(self["bsp"], marker >> 7)
        self["cfm"] = (marker & 127) - (marker >> 7)

    def do_br_ret(self, link):
        self["ip"], self["cfm"] = self[link], self["pfs"]
        self["bsp"] = skip(self["bsp"], -(self["cfm"] >> 7))
        if self["ip"] != self.symbols.get("leave_kernel"):
            assert self.frame() == self.shadow[-1], "the program breaks the conventions"
        self.shadow.pop()

    def do_break(self, number):
        {EXIT: self.stop, SIGNAL: self.signal, SIGNAL_ON_OTHER_STACKS: lambda: self.signal(True),
         INTERRUPT: self.interrupt, RESUME: self.resume, BLOCK: self.block,
         SYSTEM_CALL: self.system_call}[int(number, 0)]()

    def stop(self):
        self.has_stopped = True

    def suspend(self, layout, size, below):
        """Saves the registers and covers the frame. Returns the address of the structure."""
        self.suspended.append(copy.deepcopy((self.registers, self.memory)))
        self.shadow.append(self.frame())
        address = below - size
        self.save(layout, address)
        self["bsp"], self["cfm"] = skip(self["bsp"], self["cfm"] & 127), 0
        self["r12"] = address - 16
        self.registers.update({name: POISON for name in SCRATCH})
        return address

    def resume(self):
        self.registers, self.memory = self.suspended.pop()
        self.shadow.pop()

    def signal(self, switches=False):
        context = self.suspend(SIGCONTEXT, SIGCONTEXT_SIZE, self["r12"] + switches * OTHER_STACK)
        old = self.memory[context + 72] = self["bsp"]
        self["ip"] = self.symbols["trampoline"]
        if switches:  # with 70 registers still in the CPU
            base = self["bsp"] = skip(old + OTHER_STORE, 1)
            for index in range(-70, 0):
                self.memory[self["bsp"]] = self.memory.pop(skip(old, index), POISON)
                self["bsp"] = skip(self["bsp"], 1)
            self.memory[context + 2520] = self["bsp"] - base << 16

    def enter_kernel(self, below):
        ip, marker = self["ip"], self["cfm"]
        regs = self.suspend(PT_REGS, PT_REGS_SIZE, below)
        self.memory.update({regs + 64: ip % 16 << 41, regs + 72: ip - ip % 16,
                            regs + 80: marker | 1 << 63})
        self["ip"] = self["b0"] = self.symbols["leave_kernel"]
        return regs

    def interrupt(self):
        self.enter_kernel(self["r12"])
        self.shadow.append(self.frame())
        self.push_frame()
        self["ip"] = self.symbols["handle_interrupt"]

    def system_call(self):
        """As if from user mode, whose frame is not part of the trace."""
        top = self["r12"]
        self.registers.update(ip=0x4000000000001231, r12=0x60000fffffff0000)
        regs = self.enter_kernel(top)
        self.memory[regs + 80] = self.memory[regs + 144] = 0
        self["pr"] |= 1 << 3
        self.shadow = [self.frame()]
        self.push_frame()
        self["ip"] = self.symbols["handle_system_call"]

    def block(self):
        """In a function that has made room for a switch_stack."""
        self.save(SWITCH_STACK, self["r12"] + 16)
        self.stop()

    def register_set(self):
        """As Linux writes it, with the slot in the psr and the BSP at the frame's end."""
        words = [self.registers.get(f"r{n}", 0) for n in range(32)] + [0] * 96
        words[33:42] = [self["pr"], *(self[f"b{n}"] for n in range(8))]
        words[42:45] = self["ip"] & ~15, self["cfm"], self["ip"] % 16 << 41
        words[46] = skip(self["bsp"], self["cfm"] & 127)
        words[50:54] = (self[name] for name in ("unat", "fpsr", "pfs", "lc"))
        return struct.pack("<128Q", *words)

    def status_note(self, pid):
        return b"CORE\0", 1, struct.pack("<32xI76x", pid) + self.register_set() + bytes(8)

    def extents(self):
        """The address and bytes of each stretch of memory that was written."""
        runs = []
        for address in sorted(self.memory):
            if not runs or address - runs[-1][-1] > 0x1000:
                runs.append([])
            runs[-1].append(address)
        return [(run[0], b"".join(struct.pack("<Q", self.memory.get(at, POISON))
                                  for at in range(run[0], run[-1] + 8, 8))) for run in runs]
