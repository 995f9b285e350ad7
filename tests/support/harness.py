"""What every test module needs: the build's programs, outside tools, and ways to run both."""

import contextlib
import json
import os
import pathlib
import select
import shutil
import subprocess

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("BKS_BUILD", ROOT / "build-test")).resolve()
# Downloads and slow fixtures that every build shares.
CACHE = pathlib.Path(os.environ.get("BKS_CACHE", ROOT / "build-cache")).resolve()


def _sanitizers():
    cache = BUILD / "CMakeCache.txt"
    for line in cache.read_text().splitlines() if cache.exists() else []:
        if line.startswith("BKS_SANITIZE:"):
            return line.partition("=")[2]
    return ""


# The build's -fsanitize= value, or "".
SANITIZERS = _sanitizers()


def missing(what):
    """Skips the test, or fails it in CI."""
    import pytest  # Here, since the fuzzers' seeds are made without it.
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing", pytrace=False)
    pytest.skip(f"{what} is missing")


def tool(name):
    """The path of an outside program."""
    return shutil.which(name) or missing(name)


def built(name):
    """The path of a command, example, test program or library of this build."""
    for folder in ("bin", "tests/bin", "lib"):
        if (BUILD / folder / name).exists():
            return BUILD / folder / name
    return missing(f"{name} (not built in {BUILD})")


def _environment(extra):
    return {**os.environ, "DEBUGINFOD_URLS": "", **{k: str(v) for k, v in (extra or {}).items()}}


def run(*command, status=0, env=None, timeout=120, **options):
    """Runs a command to its end and checks its exit status, unless `status` is None."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          errors="replace", env=_environment(env), timeout=timeout, **options)
    assert status is None or done.returncode == status, (
        f"{done.args} exited with {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
    return done


def backstair(*arguments, **options):
    return run(built("backstair"), *arguments, **options)


def backstair_json(*arguments, **options):
    return json.loads(backstair(*arguments, "--json", **options).stdout)


def json_documents(text):
    """All of `text`, which must hold nothing but documents and white space."""
    documents = []
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        documents.append(document)
        text = text[end:]
    return documents


@contextlib.contextmanager
def running(*command, ready="ready", env=None, timeout=120, **options):
    """Starts a program and waits for a line that begins with `ready`. The process that it yields
    has the output so far in `.lines`, and is killed afterwards."""
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.PIPE, bufsize=0,
                          stdout=subprocess.PIPE, env=_environment(env), **options) as process:
        try:
            process.lines = []
            while not process.lines or not process.lines[-1].startswith(ready):
                assert select.select([process.stdout], [], [], timeout)[0], f"{command} hangs"
                line = process.stdout.readline()
                assert line, f"{command} ended early: {process.lines}"
                process.lines.append(line.decode(errors="replace").rstrip("\n"))
            yield process
        finally:
            process.kill()


def gcore(pid, folder):
    """Has gdb write a core of a process that the test started."""
    core = pathlib.Path(folder) / f"core.{pid}"
    run(tool("gdb"), "-nx", "-batch", "-readnever", "-p", pid, "-ex", f"gcore {core}")
    return core
