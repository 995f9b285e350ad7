"""Go programs, held against what their own runtime says of their stacks."""

import pathlib
import shutil
import signal
import subprocess

import pytest
from support import conda, cores, harness
from support.harness import backstair_json, run, tool
from symbol.stacks import blocked

SOURCES = pathlib.Path(__file__).parent / "go"
pytestmark = [pytest.mark.slow, pytest.mark.unsanitized(reason="the fuzzer sees to that")]

SAMPLES = 20
# Whether it uses C, and go's flags.
BUILDS = {"stripped": (False, ["-ldflags=-s -w"]), "cgo": (True, []),
          "pie": (True, ["-buildmode=pie", "-ldflags=-w"])}


def long(*values):
    """Go would build its standard library first."""
    return pytest.param(*values, marks=pytest.mark.long)


PROGRAMS = ["debian stripped", "debian cgo", long("debian pie"),
            *(long(f"newest {name}") for name in BUILDS)]


def build(folder, release, uses_c, flags, arch="amd64"):
    go = tool("go") if release == "debian" else conda.package("go=1.26") / "go/bin/go"
    for name in ["chains.go", *(["with_c.go", "called.c"] if uses_c else ["pure.go"])]:
        shutil.copy(SOURCES / name, folder)
    (folder / "go.mod").write_text("module chains\n")
    run(go, "build", *flags, cwd=folder, timeout=500,
        env={"GOCACHE": harness.CACHE / "go", "GOPROXY": "off", "GOFLAGS": "-p=1 -buildvcs=false",
             "GOPATH": folder / "path", "GOTOOLCHAIN": "local", "GOARCH": arch, "CC": "gcc",
             "CGO_ENABLED": int(uses_c), "CGO_CFLAGS": "-O2 -g", "CGO_LDFLAGS": "-O2"})
    return folder / "chains"


@pytest.fixture(scope="module", params=PROGRAMS)
def program(request, tmp_path_factory):
    release, name = request.param.split()
    return build(tmp_path_factory.mktemp(name), release, *BUILDS[name])


def functions(thread):
    return [frame.get("function") for frame in thread["frames"]]


def is_within(part, whole):
    rest = iter(whole)
    return all(item in rest for item in part)


def check_parked(lines, trace):
    """The runtime leaves out wrappers and C, and ends each chain with runtime.goexit."""
    for thread in trace["threads"]:
        assert thread["stop"] == "end_of_stack", functions(thread)
        assert not thread["frames"][-1]["guessed"]
    ours = [[f"{frame.get('function')}:{frame.get('line')}" for frame in thread["frames"]]
            for thread in trace["threads"]]
    chains = {words[1]: words[2:] for words in map(str.split, lines) if words[0] == "chain"}
    for name, chain in chains.items():
        chain = [place for place in chain if "systemstack_switch" not in place]  # in place of C
        [found] = [places for places in ours if is_within(chain, places)]
        assert found[-1] == chain[-1]
        if name != "called-back":
            own = [place for place in found if place.startswith("main.")]
            assert [place for place in own[1:] if ".gowrap" not in place] == [
                place for place in chain if place.startswith("main.")]
    return chains


def test_parked_threads(program):
    with blocked(program, "parked") as process:
        trace = backstair_json("stack", process.pid, "--no-guess")
    uses_c = (program.parent / "called.c").exists()
    assert len(check_parked(process.lines, trace)) == 2 + uses_c and not trace["warnings"]
    [plain] = [thread for thread in trace["threads"] if "main.plain" in functions(thread)]
    inlined = [frame["function"] for frame in plain["frames"] if frame["inlined"]]
    assert inlined[-2:] == ["main.inlinedTwice", "main.inlinedOnce"]
    assert {frame["method"] for frame in plain["frames"]} == {"context", "go"}
    assert plain["frames"][-2]["file"].endswith("chains.go")
    call = ["runtime.asmcgocall", "runtime.cgocall"]
    callback = ["main.calledBack", "runtime.cgocallback", "crosscall2", "c_calls_back", *call]
    for wanted in ["c_waits", *call, "main.inC"], [*callback, *callback, "main.throughC"]:
        assert any(is_within(wanted, functions(thread)) for thread in trace["threads"]) == uses_c


def test_a_core_whose_threads_are_in_signal_handlers(program, tmp_path):
    """To crash, the runtime signals each thread in turn."""
    with blocked(program, "parked", cwd=tmp_path, preexec_fn=cores.allow_cores,
                 env={"GOTRACEBACK": "crash"}, stderr=subprocess.DEVNULL) as process:
        core = cores.kernel_core(process, tmp_path)
    trace = backstair_json("stack", core, "--no-guess")
    core.unlink()
    check_parked(process.lines, trace)
    assert any("runtime.sighandler" in functions(thread) for thread in trace["threads"])


def test_a_busy_goroutine_is_whole_or_says_why_not(program):
    with harness.running(program, "busy") as process:
        traces = [backstair_json("stack", process.pid, "--no-guess") for _ in range(SAMPLES)]
    threads = [thread for trace in traces for thread in trace["threads"]]
    for thread in threads:
        own = [name for name in functions(thread) if name and name.startswith("main.")]
        if "main.work" in own:
            assert own[own.index("main.work"):] == ["main.work", *["main.recurse"] * 3,
                                                    "main.worker"]
        assert thread["stop"] in ("end_of_stack", "unknown_register"), functions(thread)
    assert sum(thread["stop"] == "end_of_stack" for thread in threads) > 0.9 * len(threads)
    assert not any(trace["warnings"] for trace in traces)


@pytest.mark.long  # Go would build its standard library first
@pytest.mark.parametrize("release", ["debian", "newest"])
def test_an_aarch64_core(release, tmp_path):
    cores.need_kernel_cores()
    path = build(tmp_path, release, *BUILDS["stripped"], arch="arm64")
    with blocked(tool("qemu-aarch64"), path, "parked", cwd=tmp_path, preexec_fn=cores.allow_cores,
                 env={"GOTRACEBACK": "crash"}, stderr=subprocess.DEVNULL) as process:
        pathlib.Path(f"/proc/{process.pid}/coredump_filter").write_text("0")  # QEMU's own core
        process.send_signal(signal.SIGABRT)
        process.wait()
    [core] = tmp_path.glob("qemu_*.core")
    trace = backstair_json("stack", core, "--exe", path, "--no-guess")
    core.unlink()
    assert len(check_parked(process.lines, trace)) == 2
