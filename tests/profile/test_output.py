"""The three forms of one recording."""

import gzip
import re
import xml.etree.ElementTree as ElementTree

import pytest

from support import perf
from support.harness import backstair, built, run, tool
from support.profiles import START, need_events, profile

SVG = "{http://www.w3.org/2000/svg}"
ODD = "</title><script>a&b;c]]>\\x1b[0m\\xff\\xef\\xbf\\xbf é"


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    need_events()
    folder = tmp_path_factory.mktemp("odd")
    perf.record(folder, built("profiled"), "odd", 300, env={"BACKSTAIR_JITDUMP": 1})
    return folder / "perf.data"


def boxes_of(path):
    """Each as its tip, its classes and its label."""
    root = ElementTree.parse(path).getroot()
    assert len(list(root.iter(f"{SVG}script"))) == 1
    assert not re.search(r"href|src=|@import|url\((?!#)", path.read_text())
    return [(group.findtext(f"{SVG}title"), [r.get("class") for r in group.iter(f"{SVG}rect")],
             group.findtext(f"{SVG}text")) for group in root.iterfind(f"{SVG}g/{SVG}g")]


def test_folded_names_stay_on_their_line(recording, tmp_path):
    found = profile(recording)
    assert found.matching(rf"^{START};odd_name;in_our_jit;</title><script>a&b:c.*é_\[j\]$") > 150
    assert not backstair("profile", recording, "-o", tmp_path / "a.folded").stdout
    assert (tmp_path / "a.folded").read_text() == found.folded
    assert len(set(re.findall(r"^(.*) \d+$", found.folded, re.M))) == found.folded.count("\n")


@pytest.mark.unsanitized  # its runtime writes files of its own
def test_a_profile_that_does_not_fit_is_not_left_in_part(recording, tmp_path):
    done = run("sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh", built("backstair"),
               "profile", recording, "--no-lines", "-o", tmp_path / "a.svg", status=1)
    assert "a.svg: File too large" in done.stderr and not (tmp_path / "a.svg").exists()


def test_each_output_that_is_named_is_written(recording, tmp_path):
    def read(path):
        if path.suffix != ".gz":
            return path.read_text()
        return run(tool("go"), "tool", "pprof", "-raw", path, env={"HOME": tmp_path}).stdout

    paths = [tmp_path / name for name in ("a.svg", "a.pb.gz", "a.folded", "b.svg")]
    backstair("profile", recording, "--no-lines", *(f"--output={path}" for path in paths))
    for path in paths:
        alone = tmp_path / f"alone-{path.name}"
        backstair("profile", recording, "--no-lines", "-o", alone)
        assert read(path) == read(alone) and "odd_name" in read(path)


def test_one_output_that_fails_does_not_cost_the_others(recording, tmp_path):
    (tmp_path / "full.svg").symlink_to("/dev/full")
    done = backstair("profile", recording, "--no-lines", "-o", tmp_path / "full.svg",
                     "-o", tmp_path / "a.folded", status=1)
    assert "full.svg: No space" in done.stderr and "odd_name" in (tmp_path / "a.folded").read_text()


def test_names_stay_text_in_the_svg(tmp_path):
    need_events()
    backstair("profile", "-o", tmp_path / "a.svg", "--no-lines", "--",
              built("profiled"), "odd", 100)
    [(tip, classes, label)] = [box for box in boxes_of(tmp_path / "a.svg") if "script" in box[0]]
    assert tip.startswith(f"{ODD} (JIT, ") and classes[0][0] == "j"
    assert ODD.startswith(label.rstrip("…")) and len(label) > 10


@pytest.mark.unsanitized  # the test above runs the same code
def test_the_svg_tells_kinds_of_frame_apart(tmp_path):
    need_events(kernel=True)
    backstair("profile", "-o", tmp_path / "a.svg", "--no-lines", "--", "sh", "-c",
              '"$0" shares 600; "$0" kernel 30', built("profiled"))
    kinds = {}
    for tip, classes, _ in boxes_of(tmp_path / "a.svg"):
        kinds.setdefault(tip.split()[0], set()).update([classes[0][0], *classes[1:]])
    assert [kinds[name] for name in ("in_native", "generated", "vfs_read", "in_pcre2")] == [
        {"n"}, {"j"}, {"k"}, {"n", "guessed"}]


def test_go_tool_pprof_reads_the_same_stacks(recording, tmp_path):
    path, found = tmp_path / "a.pb.gz", profile(recording, "--by-thread")
    backstair("profile", recording, "-o", path, "--by-thread")
    assert b"nanoseconds" in gzip.decompress(path.read_bytes())
    pprof = (tool("go"), "tool", "pprof", "-sample_index=samples")
    done = run(*pprof, "-traces", path, env={"HOME": tmp_path})
    assert not done.stderr
    traces = re.findall(r"^ +(\d+) +(\S.*(?:\n {13}.*)*)", done.stdout, re.M)
    assert sum(int(count) for count, _ in traces) == found.stacks.total()
    inlined = [int(count) for count, frames in traces if re.match(
        r"inlined_step \(inline\)\s+native_spin\s+in_native\s+odd_name\s+main\s", frames)]
    assert sum(inlined) == found.matching(";inlined_step$") > 10
    assert re.search(r"native_spin .*profiled_x86_64\.c:\d+",
                     run(*pprof, "-top", "-lines", path, env={"HOME": tmp_path}).stdout)


def test_pprof_names_the_program_though_the_first_samples_are_the_loaders(tmp_path):
    need_events()
    path = tmp_path / "a.pb.gz"
    backstair("profile", "-o", path, "--no-lines", "--rate", 10000, "--",
              built("profiled"), "odd", 30, env={"LD_BIND_NOW": 1})
    done = run(tool("go"), "tool", "pprof", "-top", path, env={"HOME": tmp_path})
    assert done.stdout.startswith("File: profiled\n")
