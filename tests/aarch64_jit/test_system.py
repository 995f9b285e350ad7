"""`backstair stack PID` and `backstair verify` need ptrace, so they run on an arm64 kernel."""

import fcntl
import json
import pathlib
import re
import runpy

import pytest

from support import aarch64
from support.harness import CACHE, ROOT, run, tool

# These programs are cross-built, so the sanitized build has no part in them.
pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

KERNEL = "linux-image-6.12-cloud-arm64"
LIBRARIES = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"]
VERIFY = "/backstair verify --only jit --"
JOBS = f"""\
background /host stack.expr wait
stack /backstair stack PID --json
demo {VERIFY} /example demo.expr 5
return {VERIFY} /host stack.expr return
throw {VERIFY} /host stack.expr throw
signal {VERIFY} /host stack.expr signal
late {VERIFY} /host stack.expr late
native /backstair verify --only subject -- /subject frames signals jumps fibers threads
"""


def kernel_image(fetch_kernel):
    if not (CACHE / "kernels" / KERNEL).exists():
        tool("apt-get")
        (CACHE / "kernel-dumps").mkdir(parents=True, exist_ok=True)
        with open(CACHE / "kernel-dumps/lock", "w") as lock:  # the kernel tests fetch it too
            fcntl.flock(lock, fcntl.LOCK_EX)
            fetch_kernel(KERNEL, "arm64", CACHE / "kernels")
    return next(path for path in (CACHE / "kernels" / KERNEL).rglob("vmlinuz*") if path.is_file())


@pytest.fixture(scope="module")
def jobs(arm_programs, tmp_path_factory):
    """Each job's exit status and output, from one boot."""
    qemu = tool("qemu-system-aarch64")
    script = runpy.run_path(str(ROOT / "scripts/make-kernel-dump"))
    work = tmp_path_factory.mktemp("guest")
    run(tool("aarch64-linux-gnu-gcc"), "-O1", "-static", "-s", "-o", work / "init",
        pathlib.Path(__file__).with_name("init.c"))
    run(tool("aarch64-linux-gnu-gcc"), "-D_GNU_SOURCE", "-O2", "-mbranch-protection=standard",
        "-o", work / "subject", ROOT / "tests/verify/subject.c")
    paths = [work / "init", work / "subject", *arm_programs.iterdir(),
             *(aarch64.LIBC_ROOT / "lib" / name for name in LIBRARIES)]
    files = {path.name: path.read_bytes() for path in paths}
    (work / "initrd").write_bytes(script["cpio"]({**files, "jobs": JOBS.encode()}))
    machine = script["MACHINES"]["arm64"]
    console = run(qemu, "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
                  "-machine", machine.board, "-cpu", machine.model, "-m", 256,
                  "-kernel", kernel_image(script["fetch_kernel"]), "-initrd", work / "initrd",
                  "-append", f"console={machine.console} loglevel=1 panic=-1 cryptomgr.notests",
                  timeout=400).stdout
    found = re.findall(r"^@begin (\w+)\n(.*?)@end (-?\d+)$", console, re.M | re.S)
    assert len(found) == len(JOBS.splitlines()) - 1, console
    return {name: (int(status), output) for name, output, status in found}


def test_the_stack_of_a_live_process(jobs):
    status, output = jobs["stack"]
    assert status == 0, output
    (thread,) = json.loads(output)["threads"]
    names = [frame.get("function") for frame in thread["frames"]]
    assert names[names.index("act") + 1:names.index("run")] == [
        "innermost", "wrapper", "leaf", "middle", "middle", "main", "relay"]
    assert thread["stop"] == "end_of_stack" and not any(f["guessed"] for f in thread["frames"])


@pytest.mark.parametrize("job, printed", [
    ("demo", "5"), ("return", "43"), ("throw", "caught"), ("signal", "43"),
    ("native", "finished")])
def test_no_frame_is_wrong_at_any_instruction(jobs, job, printed):
    status, output = jobs[job]
    assert status == 0 and "wrong:" not in output and printed in output.splitlines(), output
    assert int(re.search(r"(\d+) instructions", output)[1]) > 100


def test_a_table_that_is_wrong_for_one_instruction_is_caught(jobs):
    status, output = jobs["late"]
    assert (status, re.findall(r"wrong: (\S+):", output)) == (3, ["relay+4"]), output
