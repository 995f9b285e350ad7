"""Help, man pages and completion agree with the options that the commands really take."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest

from support import helps
from support.harness import BUILD, ROOT, backstair, built, run, tool
from support.users import VERSION

pytestmark = pytest.mark.unsanitized  # the texts are the same in each build

SCRIPTS = ROOT / "tools/completion"


def test_version():
    assert backstair("--version").stdout == f"backstair {VERSION}\n"
    assert run(built("backstair-lli"), "--version").stdout.startswith(f"backstair-lli {VERSION} (")


def test_each_example_is_right_usage(tmp_path):
    """Its pid becomes a file's name, so that each fails on an input that is not there."""
    for command in ["backstair", *helps.commands()]:
        examples = helps.text(command).partition("\nExamples:\n")[2].split("\n\n")[0].splitlines()
        assert examples, command
        for example in examples:
            assert example.startswith(f"  {command} ")
            program, *words = shlex.split(example.split("|")[0].replace(" 4242", " absent"))
            if "--samples" in words:
                words[1] = "999999999"  # above any pid
            if "--" in words:
                words[words.index("--") + 1] = "./absent"
            done = run(built(program), *words, status=None, cwd=tmp_path)
            assert done.returncode in (0, 1), (example, done.stderr)


def test_help_takes_a_command():
    assert backstair("help", "stack").stdout == helps.text("backstair stack")
    assert "no command" in backstair("help", "stak", status=2).stderr


def test_the_help_of_lli_lists_what_it_parses():
    """backstair's help is printed from the tables that it parses with."""
    source = (ROOT / "tools/lli/main.c").read_text()
    table = re.findall(r'{"([\w-]+)", (no|required)_argument', source)
    assert {f"--{name}": kind == "required" for name, kind in table} == {
        name: bool(value) for name, value in helps.options("backstair-lli").items()}


def page_options(page):
    """By each heading's commands, the options that are described under it."""
    found = {}
    for section in re.split(r"^\.S[HS] ", (ROOT / "tools/man" / page).read_text(), flags=re.M)[1:]:
        plain = re.sub(r"\\f[BIR]", "", section).replace("\\-", "-")
        for name in plain.splitlines()[0].split(", "):
            found.setdefault(name, {}).update(re.findall(r"^\.TP\n(--\S+) ?(\S*)$", plain, re.M))
    return found


def test_man_pages_describe_each_option():
    sections = page_options("backstair.1")
    for name in helps.subcommands():
        assert {**sections[name], "--help": ""} == helps.options(f"backstair {name}")
    assert page_options("backstair-lli.1")["OPTIONS"] == helps.options("backstair-lli")


@pytest.mark.parametrize("page", ["backstair.1", "backstair-lli.1"])
def test_man_pages_are_well_formed(page):
    installed = BUILD / "install" / page
    run(tool("mandoc"), "-Tlint", "-Werror", installed)
    assert f"backstair {VERSION}" in run("mandoc", "-Tascii", installed).stdout


def in_bash(lines, folder, env):
    """Calls the function as readline does, which breaks words at an equals sign."""
    script = f"source {shlex.quote(str(SCRIPTS / 'backstair.bash'))}\n"
    for line in lines:
        words = [word for word in re.split(r" |(=)", line) if word is not None]
        script += (f"COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}\n"
                   f"_backstair {shlex.join([words[0], words[-1], words[-2]])}\n"
                   'echo "${COMPREPLY[@]}"\n')
    done = run(tool("bash"), "--norc", input=script, cwd=folder, env=env)
    assert not done.stderr
    return [line.split() for line in done.stdout.splitlines()]


def in_fish(lines, folder, env):
    loaded = folder.parent / "fish"
    loaded.mkdir()
    for name in ("backstair", "backstair-lli"):
        (loaded / f"{name}.fish").write_text((SCRIPTS / "backstair.fish").read_text())
    script = f"set fish_complete_path {loaded}\n" + "".join(
        f"echo (complete -C '{line}' | string split -f1 \\t)\n" for line in lines)
    done = run(tool("fish"), "--no-config", "-c", script, cwd=folder, env=env)
    assert not done.stderr
    return [[word.split("=")[-1] for word in line.split()] for line in done.stdout.splitlines()]


ZSH_SETUP = r"""
fpath=(%s $fpath); PS1=; unsetopt beep; autoload -U compinit; compinit -u -D
compadd() {
    local -a offered
    (( ${@[(I)-[ODA]]} )) || { builtin compadd -O offered "$@"; all+=($offered) }
    builtin compadd "$@"
}
offer() { typeset -ga all=(); _main_complete; print -r -- $all >>%s; compstate[list]= }
zle -C offer complete-word offer; bindkey '^T' offer
"""


def in_zsh(lines, folder, env):
    """zsh completes only at a terminal. Its compadd is wrapped to record the offers."""
    home, answers = folder.parent, folder.parent / "answers"
    (home / "_backstair").write_text((SCRIPTS / "backstair.zsh").read_text())
    (home / ".zshrc").write_text(ZSH_SETUP % (home, answers) + "zle-line-init() print -n READY\n"
                                 "zle -N zle-line-init\n")
    ours, theirs = pty.openpty()

    def wait_for_prompt():
        seen = b""
        while b"READY" not in seen:
            assert select.select([ours], [], [], 120)[0], seen
            seen += os.read(ours, 4096)

    with subprocess.Popen([tool("zsh"), "-d", "-i"], stdin=theirs, stdout=theirs, stderr=theirs,
                          cwd=folder, start_new_session=True, env={**env, "TERM": "vt100"}) as zsh:
        try:
            wait_for_prompt()
            for line in lines:
                os.write(ours, f"{line}\x14\x15\r".encode())  # offer, erase, and a new prompt
                wait_for_prompt()
        finally:
            zsh.kill()
            os.close(ours)
            os.close(theirs)
    return [line.split() for line in answers.read_text().splitlines()]


@pytest.mark.parametrize("complete", [in_bash, in_fish, in_zsh])
def test_completion(complete, tmp_path):
    folder = tmp_path / "work"
    (folder / "some_folder").mkdir(parents=True)
    (folder / "some_file").touch()
    expected = {f"{command} --": set(helps.options(command)) for command in helps.commands()}
    expected.update({
        "backstair ": set(helps.subcommands()),
        "backstair stack --color a": {"auto", "always"},
        "backstair stack --color=n": {"never"},
        "backstair stack --search some": {"some_folder"},
        "backstair stack --exe some": {"some_file", "some_folder"},
        "backstair stack --max-frames some": set(),
        "backstair stack --json some": {"some_file", "some_folder"},
        "backstair verify --only ": {"jit"},
        "backstair profile -": {"-o", *helps.options("backstair profile")},
        "backstair profile some": {"some_file", "some_folder"},
        "backstair profile -o some": {"some_file", "some_folder"},
        "backstair profile -o backstair-l": set(),
        "backstair profile -o out.svg some": {"some_file", "some_folder"},
        "backstair profile backstair-l": set(),
        "backstair-lli --engine orc": {"orc-rtdyld", "orc-jitlink"},
        "backstair-lli some": {"some_file", "some_folder"}})
    if complete is not in_fish:  # which offers files alone for a program
        expected["backstair profile -- backstair-l"] = {"backstair-lli"}
        expected["backstair verify backstair-l"] = {"backstair-lli"}
    env = {"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    offers = [{word.rstrip("/") for word in words} for words in complete(expected, folder, env)]
    assert dict(zip(expected, offers)) == expected
