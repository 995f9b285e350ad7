"""Dumps of real kernels, made once and kept, and the guests' own word to compare them with."""

import fcntl
import hashlib
import json
import re
import shutil
import sys

from support import harness

SCRIPT = harness.ROOT / "scripts/make-kernel-dump"
OOPS = ["--panic", "oops", "--no-tracing", "--formats", "elf"]
GUESTS = {
    "6.1": ["--kernel", "linux-image-cloud-amd64"],
    "6.12": ["--kernel", "linux-image-6.12-cloud-amd64", "--cpu", "qemu64,+la57", "--panic", "nmi"],
    "arm64": ["--kernel", "linux-image-6.12-cloud-arm64", "--memory", "160"],
    "arm64-6.1": ["--kernel", "linux-image-cloud-arm64", "--memory", "160", "--formats", "elf"],
    "kexec": ["--kernel", "linux-image-cloud-amd64", "--kexec", "--memory", "448",
              "--low-ram", "384", "--no-tracing", "--formats", "raw"],
    "5.10": ["--kernel", "linux-image-cloud-amd64", "--suite", "bullseye", "--no-tracing",
             "--smp", "2,maxcpus=8", "--flood-log", "700", "--panic", "oops", "--formats", "elf"],
    "no-root": ["--kernel", "linux-image-cloud-amd64", "--no-root", "--formats", "elf",
                "--smp", "3,maxcpus=8", "--append", "maxcpus=2"],
    # For the long tests.
    "frame-pointers": ["--kernel", "frame-pointers-amd64", "--no-tracing", "--formats", "elf",
                       "--append", "panic_print=0x40"],  # or it prints no trace
    "oops-arm64": ["--kernel", "linux-image-6.12-cloud-arm64", "--memory", "160", *OOPS],
    "arm64-5.10": ["--kernel", "linux-image-cloud-arm64", "--suite", "bullseye", "--no-tracing",
                   "--memory", "160", "--panic", "none", "--formats", "elf"],
    "oops-kexec": ["--kernel", "linux-image-cloud-amd64", "--kexec", "--memory", "448", *OOPS],
}

# /proc/PID/stack leaves out the functions that the kernel marks __sched.
SCHEDULER = re.compile(r"__switch_to|.*schedule.*|.*wait_for_(common|completion).*|do_nanosleep"
                       r"|__cond_resched|usleep_range_state|(__|rwsem_)?(mutex_lock|down).*"
                       r"|.*(wait_on_bit|bit_wait).*")
# These are so marked in some releases, and in some they call one that is not.
SOMETIMES = re.compile(r"(__)?rt_mutex_(slowlock|wait_proxy_lock)|(__switch_to|down_write)\+")
STATES = {"S": "sleeping", "D": "blocked", "I": "idle", "T": "stopped", "Z": "zombie",
          "P": "parked"}


def dumps(name):
    """The folder that scripts/make-kernel-dump wrote for this guest."""
    harness.built("libbackstair-kernel.so")
    recipe = hashlib.sha256(repr(GUESTS[name]).encode())
    for source in [SCRIPT, *sorted((SCRIPT.parent / "kernel-guest").iterdir())]:
        recipe.update(source.read_bytes())
    home = harness.CACHE / "kernel-dumps"
    folder = home / f"{name}_{recipe.hexdigest()[:12]}"
    home.mkdir(parents=True, exist_ok=True)
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            is_arm = "arm64" in name
            for program in ("apt-get", "qemu-system-aarch64" if is_arm else "qemu-system-x86_64",
                            "aarch64-linux-gnu-gcc" if is_arm else "gcc"):
                harness.tool(program)
            shutil.which("mkfs.xfs") or harness.tool("/sbin/mkfs.xfs")
            for old in home.glob(f"{name}_*"):
                shutil.rmtree(old)
            done = harness.run(sys.executable, SCRIPT, folder, "--cache", harness.CACHE / "kernels",
                               *GUESTS[name], timeout=560, status=None)
            if "apt's sources lack" in done.stderr:
                harness.missing(f"the package of kernel {name}")
            assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
            (folder / "complete").touch()
    return folder


def stacks(dump, *options):
    return harness.backstair_json("stack", dump, "--no-lines", *options)


def named(result, name):
    (task,) = (task for task in result["threads"] if task["name"] == name)
    return task


def spell(frame):
    module = frame.get("module")
    suffix = "" if module in ("vmlinux", "bpf", "ftrace") else f" [{module}]"
    return f"{frame.get('function')}+{frame.get('offset', 0):#x}{suffix}"


def spell_all(task):
    # An arm64 kernel's own unwinder passes over a caller that only the link register holds.
    return [spell(frame) for frame in task["frames"]
            if frame["method"] != "leaf" or task["frames"][0]["function"] == "__crash_kexec"]


def without_size(line):
    return re.sub(r"/0x[0-9a-f]+", "", line)


def is_whole(task):
    return task["stop"] == "end_of_stack" and not any(f["guessed"] for f in task["frames"])


def check_sleeping_tasks(result, report, only=None):
    """Compares each task that did not run between the guest's report and the dump."""
    found = {task["id"]: task for task in result["threads"]}
    tasks = {int(pid): task for pid, task in json.loads(report.read_text()).items()}
    # The guest's own unwinder stops at a return address that two tracers have hooked.
    by_name = {task["name"]: task for task in tasks.values()}
    if "twice-hooked" in by_name:
        by_name["twice-hooked"]["stack"] = by_name["futex"]["stack"]
    still = {pid: task for pid, task in tasks.items()
             if not task["has_run"] and (not only or task["name"] in only)}
    assert len(still) >= (len(only) if only else 0.7 * len(tasks))
    for pid, expected in still.items():
        task = found[pid]
        assert task["state"] == STATES[expected["state"]], task
        assert expected["name"].startswith(task["name"]), task
        if task["state"] == "zombie":
            assert task["stop"] == "no_registers"
            continue
        ours, theirs = ([frame for frame in frames if not SOMETIMES.match(frame)]
                        for frames in (spell_all(task), map(without_size, expected["stack"])))
        left_out = len(ours) - len(theirs)
        assert theirs and ours[left_out:] == theirs, expected["name"]
        assert all(SCHEDULER.fullmatch(re.split(r"[.+]", f)[0]) for f in ours[:left_out]), ours
        assert is_whole(task), task
        # A kernel thread's saved user registers are zeros.
        user = (expected.get("user_pc", "0x0"), expected.get("user_sp", "0x0"))
        assert (task.get("user_pc", "0x0"), task.get("user_sp", "0x0")) == user, task
    for pid in tasks.keys() & found.keys():
        assert found[pid]["state"] in ("running", "zombie") or is_whole(found[pid]), found[pid]


def check_log(dump):
    """The guest ran dmesg after the dump, when it had logged a little more."""
    done = harness.backstair("log", dump)
    theirs = re.sub(rb"(?m)^<\d+>", b"", dump.with_suffix(".dmesg").read_bytes())
    theirs = theirs.decode(errors="backslashreplace").replace("\033", "\\x1b")
    # If the ring is full, that has pushed out a few records.
    pushed_out, first, rest = done.stdout.partition(theirs[:theirs.index("\n")])
    assert first and theirs.startswith(first + rest) and "before the dump" in rest
    assert pushed_out.count("\n") < 5 and not done.stderr
    return done.stdout


def console_trace(folder):
    """The frames of the panic that the kernel is sure of, and the CPU that it names."""
    text = (folder / "console").read_text().split("Kernel panic - not syncing")[1]
    frames = re.findall(r"^\[[ .\d]+\] +(?:RIP: 0010:)?([\w.]+\+0x\w+/0x\w+(?: \[\w+\])?)", text,
                        re.MULTILINE)
    return [without_size(frame) for frame in frames], int(re.search(r"CPU: (\d+)", text)[1])
