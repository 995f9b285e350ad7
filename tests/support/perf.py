"""perf as a judge of perf maps and jitdump."""

import contextlib
import fcntl
import os
import pathlib
import re
import tempfile

import pytest

from support.harness import CACHE, missing, run, tool

_EVENT = ["-e", "cpu-clock:u", "-F", "999", "-k", "1", "--no-buildid-cache", "--no-bpf-event"]
_FRAME = re.compile(r"^\s+[0-9a-f]+ (.+) \((.*)\)$")


def _perf(folder, *arguments, env=None, release=None, **options):
    """perf keeps a cache in the home folder."""
    return run(*(release or [tool("perf")]), *arguments, cwd=folder,
               env={"HOME": folder, **(env or {})}, **options)


def _unpack_unstable(root):
    """Debian unstable's perf and all that it needs, from the mirror that apt uses."""
    targets = run(tool("apt-get"), "indextargets", "--format", "$(REPO_URI)").stdout
    mirror = re.search(r"^\S+/debian/$", targets, re.M) or missing("a Debian mirror")
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        work = pathlib.Path(name)
        (work / "lists/partial").mkdir(parents=True)
        (work / "sources.list").write_text(f"deb {mirror[0]} unstable main\n")
        apt = ["apt-get", f"-oDir::Etc::SourceList={work}/sources.list", f"-oDir::Cache={work}",
               f"-oDir::Etc::SourceParts={work}/none", f"-oDir::State::Lists={work}/lists",
               "-oDir::State::status=/dev/null", "-oAcquire::Languages=none"]
        run(*apt, "update", timeout=550)
        run(*apt, "install", "-y", "-d", "--no-install-recommends", "linux-perf", timeout=550)
        for package in work.glob("archives/*.deb"):
            run("dpkg", "-x", package, work / "root")
        (work / "root").rename(root)


@pytest.fixture(scope="session")
def libdw_perf():
    """The command of a current perf, which unwinds with libdw. Debian 12's uses libunwind."""
    root = CACHE / "perf-unstable"
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / "perf-unstable.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            _unpack_unstable(root)
    (loader,) = root.glob("usr/lib/*-linux-gnu/ld-linux*")
    return [loader, "--library-path", loader.parent, root / "usr/bin/perf"]


@pytest.fixture(params=["system", pytest.param("libdw", marks=pytest.mark.long)])
def perf_release(request):
    """For the `release` of inject() and samples()."""
    return request.getfixturevalue("libdw_perf") if request.param == "libdw" else None


def need_call_graphs(folder, *options):
    """Skips the test if a user may not record with these options."""
    if os.geteuid() and _perf(folder, "record", "-q", "-B", *_EVENT, *options, "-o", "probe.data",
                              "true", status=None).returncode:
        pytest.skip("this kernel lets only root record call graphs")


def record(folder, *command, env=None, call_graph=True):
    """Samples a command into `folder`, where its jitdump goes too, and returns its run."""
    graph = ["--call-graph", "dwarf,4096"] if call_graph else ["-g"]
    need_call_graphs(folder, *graph)
    return _perf(folder, "record", "-q", "-B", *_EVENT, *graph, "-o", "perf.data", "--", *command,
                 env={"JITDUMPDIR": folder, **(env or {})})


def inject(folder, release=None):
    """Merges the jitdump into the recording."""
    _perf(folder, "inject", "-j", "-i", "perf.data", "-o", "injected.data", release=release)
    (pathlib.Path(folder) / "injected.data").replace(pathlib.Path(folder) / "perf.data")


def samples(folder, release=None):
    """Each sample as (pid, [(function, file), ...]), innermost first."""
    return parse(_perf(folder, "script", "-i", "perf.data", "--no-inline",
                       "-F", "pid,ip,sym,dso", release=release).stdout)


def parse(output):
    """The samples in that command's output."""
    blocks = [block.strip("\n").split("\n") for block in output.split("\n\n") if block.strip()]
    return [(int(lines[0]), [m.groups() for m in map(_FRAME.match, lines[1:]) if m])
            for lines in blocks]


def is_jit(frame):
    return bool(re.search(r"/(jitted|backstair)-\d+-\w+\.so$|/perf-\d+\.map$", frame[1]))


def share_reaching_main(recorded):
    """Of the samples taken in JIT code: how many there are, and the share that reach C's main."""
    stacks = [frames for _, frames in recorded if frames and is_jit(frames[0])]
    whole = sum(any(f[0] == "main" and not is_jit(f) for f in frames) for frames in stacks)
    return len(stacks), whole / max(len(stacks), 1)


def source_lines(folder, function):
    """The "file:line" of the samples in a function, as a set."""
    output = _perf(folder, "report", "-i", "perf.data", "--stdio", "--no-children",
                   "-g", "none", "-q", "--sort", "sym,srcline").stdout
    return set(re.findall(rf"\b{re.escape(function)}\s+(\S+:\d+)", output))


@contextlib.contextmanager
def dumps_in_tmp():
    """Yields a list for pids, and removes their jitdumps and injected files afterwards. A perf that
    uses libdw unwinds only those in /tmp."""
    pids = []
    try:
        yield pids
    finally:
        for pid in pids:
            for pattern in (f"jit-{pid}.dump", f"jitted-{pid}-*.so"):
                for path in pathlib.Path("/tmp").glob(pattern):
                    path.unlink()


@contextlib.contextmanager
def perf_maps():
    """Yields a function from a pid to its perf map's path, and removes those files afterwards.
    perf looks for them in /tmp alone."""
    paths = set()

    def path_of(pid):
        paths.add(path := pathlib.Path(f"/tmp/perf-{pid}.map"))
        return path

    try:
        yield path_of
    finally:
        for path in paths:
            path.unlink(missing_ok=True)
