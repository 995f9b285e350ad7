"""gdb and lldb as judges. Both give frames as (function, file's base name, line), innermost first,
with inlined calls, and with None for what they do not know."""

import os
import re
import shutil

from support.harness import missing, run, tool

_GDB_FRAME = re.compile(r"^#\d+\s+(?:0x[0-9a-f]+ in )?(.+?) \(.*?\)"
                        r"(?: at (.+):(\d+)| from .+)?$", re.M)
_LLDB_FORMAT = ("frame|{${function.name-without-args}}|{${line.file.basename}}|{${line.number}}\\n")


def _options(flag, commands):
    return [word for command in commands for word in (flag, command)]


def gdb(commands, *, program=None, arguments=(), pid=None, core=None, env=None):
    """Runs commands on a program to start, a process of the test's own, or a core. Returns all
    that gdb printed."""
    settings = ["set breakpoint pending on", "set width 0", "set auto-load off",
                "set disable-randomization off", "set debug-file-directory /nonexistent"]
    target = ["-p", pid] if pid else [program, core] if core else ["--args", program, *arguments]
    done = run(tool("gdb"), "-nx", "-batch", *_options("-iex", settings),
               *_options("-ex", commands), *target, env=env, status=None)
    return done.stdout + done.stderr


def gdb_traces(output):
    """A list of frames for each `bt` in gdb's output."""
    traces = []
    for match in _GDB_FRAME.finditer(output):
        if match[0].startswith("#0 "):
            traces.append([])
        traces[-1].append((None if match[1] == "??" else match[1],
                           match[2] and os.path.basename(match[2]), match[3] and int(match[3])))
    return traces


def lldb(commands, *, program=None, arguments=(), pid=None, core=None, env=None):
    """Like gdb(). lldb stops at the first command that fails."""
    path = shutil.which("lldb-19") or shutil.which("lldb") or missing("lldb")
    settings = [f'settings set frame-format "{_LLDB_FORMAT}"',
                "settings set target.disable-aslr false",
                "settings set symbols.enable-external-lookup false",
                "settings set target.preload-symbols false",
                "settings set plugin.jit-loader.gdb.enable on"]
    target = ["-p", pid] if pid else [program, "-c", core] if core else ["--", program, *arguments]
    done = run(path, "--no-lldbinit", "--batch", "--no-use-colors", *_options("-O", settings),
               *_options("-o", commands), *target, env=env, status=None)
    return done.stdout + done.stderr


def lldb_traces(output):
    """A list of frames for each `bt` in lldb's output."""
    parts = [part.split("\n(lldb) ")[0] for part in output.split("(lldb) bt")[1:]]
    return [[(name.split(" [inlined] ")[-1] or None, file or None, int(line) if line else None)
             for name, file, line in re.findall(r"frame\|(.*)\|(.*)\|(\d*)$", part, re.M)]
            for part in parts]


def stack(debugger, **target):
    """The selected thread's frames, from "gdb" or "lldb", for `pid=` or `program=, core=`."""
    run_commands, parse = {"gdb": (gdb, gdb_traces), "lldb": (lldb, lldb_traces)}[debugger]
    output = run_commands(["bt"], **target)
    assert parse(output), output
    return parse(output)[-1]
