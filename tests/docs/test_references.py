"""Whatever the manual refers to exists: pages, headings, files, names, flags and tests."""

import functools
import re

import pytest

from docs.pages import PAGES, README, Page, made_up
from support.harness import ROOT, backstair, built, run

pytestmark = pytest.mark.unsanitized  # it reads text, which is the same in each build

LINK = re.compile(r"\[([^\]]*)\]\(([^)\s]+)\)")
REFERENCE = re.compile(r"\[[^\]]*\]\[([\w-]+)\]")
DEFINITION = re.compile(r'^\[([\w-]+)\]: (\S+) "(\w+)"$', re.M)
FOLDERS = ("adapters", "bench", "cmake", "docs", "examples", "fuzz", "include", "scripts", "src",
           "tests", "tools")
HEADERS = "include/backstair/*.h"
NAME = re.compile(r"\b(?:bks|BKS|BACKSTAIR)_\w+")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# Other programs' flags that the manual quotes without the program's name.
FOREIGN_FLAGS = {"--cap-add", "--gc-sections", "--perf-basic-prof", "--perf-prof",
                 "--interpreted-frames-native-stack"}


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", page.prose, re.M)}


def broken_links(page):
    for _, link in LINK.findall(page.prose):
        name, _, anchor = link.partition("#")
        if not re.match(r"https?:", link):
            path = page.path.parent / name if name else page.path
            if not path.exists() or (anchor and anchor not in anchors(Page(path))):
                yield link


def missing_files(page):
    for text in page.spans + [block.text for block in page.blocks if block.language == "sh"]:
        for path in re.findall(rf"(?<![\w/.$-])(?:{'|'.join(FOLDERS)})/[\w./*-]*", text):
            # An installed tree has such folders too, and capitals stand for the reader's own word.
            is_ours = not re.match(r"cmake/backstair|.*/[A-Z]+\b", path)
            if is_ours and not list(ROOT.glob(path.rstrip("/."))):
                yield path


@functools.cache
def source_text(*patterns):
    return "\n".join(path.read_text(errors="replace") for pattern in patterns
                     for path in ROOT.glob(pattern) if path.is_file())


@functools.cache
def known_names():
    """Those of the public headers, the build's options, and variables of scripts and tests."""
    return set(NAME.findall(source_text(HEADERS))) | {
        name for name in NAME.findall(source_text("CMakeLists.txt", "cmake/**/*",
                                                  "*/CMakeLists.txt", "*/*/CMakeLists.txt",
                                                  "scripts/*", "tests/[!d]*/*.py"))
        if name.isupper()}


def unknown_names(page):
    known = known_names()
    if page.name in ("architecture.md", "contributing.md"):  # for those who work on the source
        known = known | set(NAME.findall(source_text("src/**/*.h")))
    for name in NAME.findall(re.sub(r"(?<=-D)BKS", " BKS", page.text)):
        is_prefix = name.endswith("_") and any(other.startswith(name) for other in known)
        if name not in known and not is_prefix:
            yield name
    for struct, field in re.findall(r"`(bks_\w+)\.(\w+)`", page.prose):
        body = re.search(rf"struct {struct} {{(.*?)\n}}", source_text(HEADERS), re.S)
        if not body or not re.search(rf"\b{field}\b", body[1]):
            yield f"{struct}.{field}"


@functools.cache
def flags_by_command():
    def listed(help_text):
        return set(FLAG.findall(" ".join(re.findall(r"^ +-.*?(?:  |$)", help_text, re.M))))
    overview = backstair("--help").stdout
    commands = re.findall(r"^  (\w+)  ", overview, re.M)
    assert "stack" in commands
    return {"backstair": set(FLAG.findall(overview)) | {"--help"},
            "backstair-lli": listed(run(built("backstair-lli"), "--help").stdout),
            **{f"backstair {name}": listed(backstair(name, "--help").stdout) for name in commands}}


def unknown_flags(page):
    ours = flags_by_command()
    lines = [line for block in page.blocks if block.language in ("sh", "console", "")
             for line in block.text.splitlines()]
    for text in page.spans + lines:
        for call in re.finditer(r"\bbackstair(-lli|(?:\.exe)? [a-z]+)?(?: (.*))?", text):
            command = "backstair" + (call[1] or "").replace(".exe", "")
            words = re.split(r"(?:^| )(?:--|\||&&|#) |[);]", call[2] or "")[0]
            if command != "backstair" and command in ours:
                yield from (f"{command} {flag}" for flag in FLAG.findall(words)
                            if flag not in ours[command])
    anywhere = FOREIGN_FLAGS.union(*ours.values(), FLAG.findall(
        source_text("scripts/*", "examples/*/*.c", "bench/*/*.py")))
    yield from (flag[0] for flag in map(FLAG.match, page.spans) if flag and flag[0] not in anywhere)


def unpaired_labels(page):
    """Each label of a reference-style link is defined once, and each definition is used."""
    defined = [label for label, _, _ in DEFINITION.findall(page.prose)]
    used = REFERENCE.findall(re.sub(r"`[^`]*`", "", page.prose))
    return {label for label in defined + used if defined.count(label) != 1 or label not in used}


def claims_without_a_test(page):
    """In a table of hosts, a cell is "no", "untested", or "[yes][label]". The label's definition
    gives the file of a test that exists, and its name as the title."""
    allowed = {"no", "untested"} | {
        f"[yes][{label}]" for label, link, name in DEFINITION.findall(page.prose)
        if is_test(name, link)}
    for table in re.findall(r"^\|.*under Wine +\|\n\|[-|]+\n((?:\|.*\n)+)", page.prose, re.M):
        cells = (cell.strip() for row in table.splitlines() for cell in row.split("|")[2:-1])
        yield from (cell for cell in cells if cell not in allowed)


def is_test(name, link):
    path = (ROOT / "docs" / link).resolve()
    return path.is_file() and path.is_relative_to(ROOT / "tests") and bool(re.search(
        rf"^def (?=test_){name}\(|\b(TEST|CASE)\({name}\)", path.read_text(), re.M))


CHECKS = [broken_links, missing_files, unknown_names, unknown_flags, unpaired_labels,
          claims_without_a_test]
HOSTS = "| Target | Windows, under Wine |\n|---|---|\n"
A_TEST = '[a]: ../tests/docs/test_code.py "test_no_code_escapes"\n'


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_page(page):
    assert not [(check.__name__, found) for check in CHECKS for found in check(page)]


@pytest.mark.parametrize("check, text", [
    (broken_links, "[a](absent.md)"), (broken_links, "[a](llvm.md#absent)"),
    (missing_files, "`tests/absent.py`"),
    (unknown_names, "`bks_absent()`"), (unknown_names, "`-DBKS_ABSENT=ON`"),
    (unknown_names, "`bks_jit_options.absent`"),
    (unknown_flags, "`--absent`"), (unknown_flags, "```sh\nbackstair tables a --folded\n```\n"),
    (unpaired_labels, "[yes][a]"), (unpaired_labels, A_TEST),
    (unpaired_labels, "[yes][a]\n\n" + 2 * A_TEST),
    (claims_without_a_test, HOSTS + "| a | yes |\n"),
    (claims_without_a_test, HOSTS + "| a | [yes][b] |\n\n" + A_TEST),
    (claims_without_a_test, HOSTS + "| a | [yes][a] |\n\n" + A_TEST.replace("escapes", "absent")),
    (claims_without_a_test, HOSTS + "| a | [yes][a] |\n\n" + A_TEST.replace("code.py", "no.py"))])
def test_each_check_can_fail(check, text):
    assert list(check(made_up(text)))


def test_every_yes_on_the_support_page_is_checked():
    text = (ROOT / "docs/support.md").read_text()
    spoilt = list(claims_without_a_test(made_up(re.sub(r'"$', 'x"', text, flags=re.M))))
    assert len(spoilt) == text.count("[yes]") > 0


def test_every_flag_is_in_the_manual():
    documented = set(FLAG.findall("\n".join(page.text for page in PAGES)))
    assert not set().union(*flags_by_command().values()) - documented - {"--help", "--version"}


def test_the_readme_links_to_every_page():
    linked = {link for _, link in LINK.findall(README.prose)}
    assert not {f"docs/{page}" for page in PAGES[1:]} - linked


@pytest.mark.parametrize("table", ["STOP", "METHOD"])
def test_every_reason_and_method_is_explained_by_its_json_name(table):
    source = source_text("src/unwind/names.c")
    names = re.findall(rf'\[BKS_{table}_(?!NONE)\w+\] = "(\w+)"', source)
    assert names and not set(names) - set(Page(ROOT / "docs/walking.md").spans)


def test_the_chart_shows_the_table():
    drawn = run(ROOT / "bench/unwind/chart.py").stdout
    assert drawn == (ROOT / "docs/performance.svg").read_text() and "jit, random" in drawn
