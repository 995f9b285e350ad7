"""Profiles of programs and processes. They count CPU time, so a busy machine changes no share.
It does delay the reading, so the tests leave room for JIT frames that are given up on."""

import os
import re
import signal
import subprocess
import time

import pytest

from support import perf
from support.harness import ROOT, backstair, built, run, running, tool
from support.profiles import START, Profile, need_events, profile

once = pytest.mark.unsanitized  # another test runs the same code of the command
THREAD = "clone3?;start_thread(;asan[^;]*)?"


@pytest.fixture(autouse=True)
def events():
    need_events()


def scene(name, milliseconds, *options):
    return profile(*options, "--", built("profiled"), name, milliseconds)


def with_held_stack(*command):
    """For a program that is not linked with hold_stack.c."""
    return "env", f"LD_PRELOAD={built('libhold_stack.so')}", *command


def start_profiler(*arguments):
    """Returns once it has opened its events on the threads."""
    profiler = subprocess.Popen(["env", "--default-signal=HUP", built("backstair"), "profile",
                                 "--no-lines", *map(str, arguments)],
                                text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    while not catches_termination(profiler.pid):
        assert profiler.poll() is None, profiler.stderr.read()
        time.sleep(0.005)
    return profiler


def catches_termination(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"SigCgt:\t(\w+)", status.read())[1], 16) >> (signal.SIGTERM - 1) & 1


def result_of(profiler):
    output = profiler.communicate(timeout=120)
    assert profiler.returncode == 0, output
    return Profile(*output)


def wait_for_cpu_time(pid, seconds):
    def used():
        with open(f"/proc/{pid}/schedstat") as file:
            return int(file.read().split()[0]) / 1e9

    goal = used() + seconds
    while used() < goal:
        time.sleep(0.01)


@once
def test_known_shares_in_native_code_our_jit_and_pcre2():
    found = scene("shares", 2500)
    native, ours, pcre2 = map(float, re.search(r"shares (.*)", found.errors)[1].split())
    top = f"{START};shares"
    assert found.share(f"^{top};in_native") == pytest.approx(native, abs=3)
    assert found.share(rf"^{top};in_our_jit;generated_\[j\]$") == pytest.approx(ours, abs=3)
    assert found.share(rf"^\[guessed\];{top};in_pcre2;pcre2_jit_match_8;.*_\[j\]$") == (
        pytest.approx(pcre2, abs=3))
    assert found.matching(";native_spin;inlined_step$")
    assert found.shares["guessed"] == pytest.approx(found.share(r"^\[guessed"), abs=0.5)
    assert found.count == pytest.approx(2500, rel=0.2)


def test_threads_children_and_exec_of_a_running_process():
    with running(built("profiled"), "family", 150) as process:
        profiler = start_profiler(process.pid, "--by-thread")
        process.stdin.close()
        found = result_of(profiler)
    assert found.matching(rf"^worker-\d+;{THREAD};worker;in_native;native_spin$") > 100
    assert found.matching(rf"^profiled-\d+;{START};family;in_our_jit;inherited_\[j\]$") > 50
    assert found.matching(rf"^exe-\d+;{START};ask_the_clock;.*clock_gettime;") > 50  # the vDSO
    assert found.matching("idler") < 3 and found.count < 600


def test_children_that_were_there_before():
    with running("sh", "-c", """sh -c '"$0" family 100; :' "$0"; :""", built("profiled")) as shell:
        profiler = start_profiler(shell.pid, "--by-thread")
        shell.stdin.close()
        found = result_of(profiler)
    assert found.matching(rf"^worker-\d+;{THREAD};worker;in_native") == pytest.approx(100, abs=30)
    assert found.matching(rf"{START};family;in_our_jit;inherited_\[j\]$") > 30


@once
def test_a_profile_without_samples_says_why():
    with running(built("profiled"), "family", 1) as process:
        found = profile(process.pid, "--duration", 0.05, "--rate", 1)
    assert found.count == 0 and "--waiting counts" in found.errors


@once
@pytest.mark.parametrize("spare", [0, 3, 200])
def test_few_descriptors_cost_no_stacks(spare):
    """The events need six for each CPU here, and the standard streams three."""
    limit = 6 * os.sysconf("SC_NPROCESSORS_CONF") + 3 + spare
    with running(built("profiled"), "endless", 5) as process:
        done = run(tool("prlimit"), f"--nofile={limit}", built("backstair"), "profile",
                   process.pid, "--no-lines", "--duration", 0.4)
    assert Profile(done.stdout, done.stderr).matching(f"^{START};endless;in_our_jit")
    assert ("ulimit -n" in done.stderr) == (spare < 200)


@once
def test_time_that_short_processes_hide_gets_a_warning():
    loop = "for i in $(seq 600); do /bin/true; done"
    found = profile("--no-lines", "--rate", 2000, "--", built("profiled"), "deep", 60)
    assert "in no sample" not in found.errors
    found = profile("--no-lines", "--rate", 500, "--", "sh", "-c", loop)
    assert "in no sample" in found.errors and "--rate" in found.errors


@pytest.mark.parametrize("flags", [["-g", "-fno-asynchronous-unwind-tables"],
                                   ["-Wl,--no-eh-frame-hdr"]])
def test_an_index_serves_each_process_that_maps_its_file(flags, tmp_path):
    """Neither kind of table comes with an index, and each process has it at another address."""
    calls = "".join(f"void f{n}(void) {{ f{n - 1}(); n++; }}\n" for n in range(1, 60))
    run(tool("gcc"), "-xc", "-", "-pie", "-fomit-frame-pointer", *flags, "-o", tmp_path / "deep",
        input="#include <time.h>\nvolatile long n;\n"
        "void f0(void) { while (++n % 100000 || clock() < CLOCKS_PER_SEC / 25) {} }\n"
        f"{calls} int main(void) {{ f59(); }}")
    found = profile("--no-lines", "--by-thread", "--",
                    *with_held_stack("sh", "-c", "$0; $0; $0", tmp_path / "deep"))
    whole = rf"^deep-\d+;{START};{';'.join(f'f{n}' for n in reversed(range(60)))}$"
    assert found.matching(";f0$") == found.matching(whole) > 60
    assert len({stack for stack in found.stacks if re.search(whole, stack)}) == 3


@once
def test_luajit_traces_that_only_a_scan_can_leave():
    found = profile("--no-lines", "--", *with_held_stack(tool("luajit")), "-e",
                    "local s = 0 while os.clock() < 0.3 "
                    "do for i = 1, 1e6 do s = s + math.sin(i) end end")
    assert found.share(r"_\[j\]") > 50
    assert found.matching(r"\[unknown\]_\[j\]") == found.matching(
        r"__libc_start_main;.*;lua_pcall;\[unknown\]_\[j\]")


@once
def test_kernel_frames():
    need_events(kernel=True)
    found = scene("kernel", 100, "--no-lines")
    reads = re.findall(rf"^{START};read_zeros;read;(?:\w+_\[k\];)*vfs_read_\[k\].* (\d+)$",
                       found.folded, re.M)
    assert sum(map(int, reads)) > 50


@once
def test_a_copy_that_is_too_short_is_cut():
    short = scene("deep", 60, "--no-lines", "--stack-size", 8192)
    assert short.matching("native_spin") == short.matching(
        r"^\[incomplete\];(descend;){7,9}in_native;native_spin$") > 30
    assert short.shares["cut"] > 80
    assert scene("deep", 60, "--no-lines").matching(f"^{START};deep;(descend;){{31}}in_native") > 30


@once
def test_registers_that_an_epilogue_has_popped():
    found = scene("epilogues", 100, "--no-lines")
    assert found.matching("pop_all") == found.matching(f"^{START};epilogues;pop_all$") > 30


@once
def test_waiting_counts_only_on_request():
    assert scene("nap", 150, "--no-lines").matching(";nap;") < 3
    found = scene("nap", 150, "--no-lines", "--waiting")
    assert 140 < found.matching(rf"^{START};work_and_nap;nap;.*;\[waiting\]$")
    assert found.matching("native_spin$") == pytest.approx(150, abs=30)


def test_a_thread_that_waited_all_along():
    with running(built("profiled"), "endless", 20) as process:
        found = profile(process.pid, "--duration", 0.3, "--waiting", "--by-thread", "--no-lines")
    assert found.matching(rf"^idler-\d+;{THREAD};idler;pause;\[waiting\]$") >= 290


def assert_no_mix_up(found):
    """Each frame in the swapped code has its right name and caller, or is given up on."""
    for stack in found.stacks:
        name = re.search(r";(alpha|beta)\b", stack + ";") or re.search(r";(alpha|beta)_", stack)
        assert not name or re.search(rf"{START};call_{name[1]};{name[1]}(_\[j\])?$", stack), found
        assert "[changed]" not in stack or re.fullmatch(
            r"\[incomplete\];(\[guessed\];)?\[changed\]_\[j\]", stack), found


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for name, frame in ("alpha", 24), ("beta", 8):
        run(tool("gcc"), "-shared", "-nostdlib", "-xassembler", "-", "-o", folder / name, input=(
            f".globl {name}; .type {name},@function; {name}: .cfi_startproc; sub ${frame},%rsp;"
            f".cfi_adjust_cfa_offset {frame}; 1: dec %rdi; jnz 1b; add ${frame},%rsp;"
            f".cfi_def_cfa_offset 8; ret; .cfi_endproc; .size {name},.-{name};"
            '.section .note.GNU-stack,"",@progbits\n'))
    return [folder / "alpha", folder / "beta"]


def profile_swapping(kind, milliseconds, rounds, libraries, is_held=False, env=None):
    """`is_held` stops the profiler, so that it reads every sample after the process has gone."""
    with perf.perf_maps() as map_of, running(built("swapping"), kind, milliseconds, rounds,
                                             *libraries, env=env) as process:
        map_of(process.pid)
        profiler = start_profiler(process.pid)
        if is_held:
            profiler.send_signal(signal.SIGSTOP)
        process.stdin.close()
        assert process.wait(120) == 0
        if is_held:  # or it could undo the stop that LeakSanitizer waits for at the exit
            profiler.send_signal(signal.SIGCONT)
        return result_of(profiler)


def swap(*arguments, **options):
    found = profile_swapping(*arguments, **options)
    assert_no_mix_up(found)
    return found


@once
@pytest.mark.parametrize("kind", ["region", "map", "gdb", "library"])
def test_code_that_is_replaced_now_and_then(kind, libraries):
    found = swap(kind, 300, 1, libraries)
    assert found.matching(";alpha") > 100 and found.matching(";beta") > 100


@pytest.mark.parametrize("kind", ["region", "map", "gdb"])
def test_code_that_is_replaced_faster_than_it_is_read(kind, libraries):
    assert swap(kind, 0.7, 100, libraries).matching(r"\[changed\]") > 0


@pytest.mark.parametrize("kind, milliseconds, rounds",
                         [("gdb", 2.5, 10), ("padded", 2.5, 10), ("relinked", 5, 5)])
def test_code_that_goes_and_comes_back_between_batches(kind, milliseconds, rounds, libraries):
    """A short run has few batches, and in a third of all runs they find the same object. The reads
    between them also sample, so a profiler that is kept off the CPU may miss the other one."""
    runs = [profile_swapping(kind, milliseconds, rounds, libraries) for _ in range(12)]
    assert all(found.matching(r"\[changed\]|;alpha|;beta") for found in runs)
    mixed_up = [found for found in runs if found.matching("call_alpha;.*beta|call_beta;.*alpha")]
    assert len(mixed_up) <= 1, mixed_up


def test_code_that_is_patched_back_and_forth_keeps_its_name(libraries):
    found = profile_swapping("patched", 3, 100, libraries)
    assert found.matching("call_alpha;alpha") > 100 and found.matching("call_beta;alpha") > 100


@once
@pytest.mark.parametrize("kind", ["region", "map", "gdb"])
def test_a_process_that_is_gone_before_its_samples_are_read(kind, libraries):
    assert swap(kind, 25, 1, libraries, is_held=True).share(r"\[changed\]") > 70


@once
@pytest.mark.parametrize("kind", ["region", "library"])
def test_files_and_jitdumps_say_what_was_there(kind, libraries, tmp_path):
    found = swap(kind, 2, 15, libraries, is_held=True,
                 env={"BACKSTAIR_JITDUMP": 1, "JITDUMPDIR": tmp_path})
    if os.geteuid() and " 0.0% lost" not in found.errors:
        pytest.skip("a user may not lock enough memory to hold every sample of the run")
    assert found.matching(";alpha") > 15 and found.matching(";beta") > 15
    assert not found.matching(r"\[changed\]")


def test_a_name_that_comes_late_serves_only_the_code_that_stayed(libraries):
    found = swap("late", 150, 1, libraries)
    assert found.matching(r";call_alpha;\[unknown\]") > 50 and found.matching(";beta_") > 50


@once
def test_samples_that_overflow_count_as_lost():
    with running(built("profiled"), "endless", 5) as process:
        profiler = start_profiler(process.pid, "--rate", 10000)
        profiler.send_signal(signal.SIGSTOP)
        wait_for_cpu_time(process.pid, 0.2)
        profiler.send_signal(signal.SIGCONT)
        wait_for_cpu_time(process.pid, 0.05)
        profiler.send_signal(signal.SIGINT)
        found = result_of(profiler)
    assert found.shares["lost"] > 40 and found.count > 2000


def sleeps_and_faults(pid):
    """Of the first thread. To be stopped counts as a sleep."""
    with open(f"/proc/{pid}/status") as status, open(f"/proc/{pid}/task/{pid}/stat") as stat:
        minor, _, major = stat.read().rpartition(")")[2].split()[7:10]
        sleeps = re.search(r"\nvoluntary_ctxt_switches:(.*)", status.read())[1]
    return int(sleeps), int(minor) + int(major)


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=once),
                                    pytest.param(signal.SIGHUP, marks=once)])
def test_an_interrupt_writes_the_profile_and_the_process_was_never_stopped(number):
    """A busy thread also sleeps in a page fault, while the kernel moves its page to compact memory.
    So a run with a fault cannot tell, and is made again."""
    for _ in range(5):
        with running(built("profiled"), "endless", 5) as process:
            wait_for_cpu_time(process.pid, 0.01)
            sleeps, faults = sleeps_and_faults(process.pid)
            profiler = start_profiler(process.pid)
            wait_for_cpu_time(process.pid, 0.1)
            profiler.send_signal(number)
            time.sleep(0.005)
            profiler.send_signal(number)  # as timeout(1) does
            found = result_of(profiler)
            assert process.poll() is None
            sleeps_after, faults_after = sleeps_and_faults(process.pid)
        assert found.matching(rf"^{START};endless;in_our_jit;generated_\[j\]$") > 50
        if faults_after == faults:
            break
    assert sleeps_after == sleeps


def test_a_program_is_ended_with_the_duration_and_its_output_stays_apart():
    found = profile("--no-lines", "--duration", 0.2, "--", "sh", "-c", "echo $$; exec sleep 100")
    assert not os.path.exists(f"/proc/{int(found.errors.splitlines()[0])}")
    assert "status 3" in profile("--no-lines", "--", "sh", "-c", "exit 3").errors


@once
def test_a_program_that_is_deleted_while_it_runs(tmp_path):
    copy = tmp_path / "copy"
    found = profile("--no-lines", "--", "sh", "-c",
                    f"cp {built('profiled')} {copy}; {copy} deep 200; rm {copy}; cp /bin/sh {copy}")
    assert found.matching(";in_native;native_spin$") > 150


@once
def test_without_privileges():
    with open("/proc/sys/kernel/perf_event_paranoid") as setting:
        if int(setting.read()) != 2:
            pytest.skip("kernel.perf_event_paranoid is not 2")
    plain = [] if os.geteuid() else [tool("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]
    done = run(*plain, built("backstair"), "profile", "--no-lines", "--waiting", "--",
               built("profiled"), "nap", 400)
    found = Profile(done.stdout, done.stderr)
    assert "kernel is not counted" in found.errors and "_[k]" not in found.folded
    assert found.matching("native_spin$") > 200
    assert found.matching(rf"^{START};work_and_nap;nap;.*;\[waiting\]$") > 390


def test_snapshots_where_events_are_denied():
    done = run(built("without_perf"), built("backstair"), "profile", "--no-lines", "--by-thread",
               "--", built("profiled"), "family", 200)
    found = Profile(done.stdout, done.stderr)
    assert re.search("seccomp.*perf_event_paranoid.*snapshots", found.errors)
    assert found.matching("^worker-.*;worker;in_native") == pytest.approx(20, abs=5)
    assert found.matching("^idler") < 2
    assert found.matching(rf"{START};family;in_our_jit;inherited_\[j\]$")


@once
def test_node_has_no_idle_threads(tmp_path):
    script = ROOT / "bench/runtimes/workloads/chain.js"
    with perf.perf_maps() as map_of, running(
            tool("node"), "--perf-basic-prof", "--no-turbo-inlining", script,
            cwd=tmp_path) as node:
        map_of(node.pid)
        profiler = start_profiler(node.pid)
        wait_for_cpu_time(node.pid, 0.4)
        profiler.send_signal(signal.SIGINT)
        found = result_of(profiler)
    # main() has no name until V8 has compiled it, which takes a while.
    assert found.share(r"_start;.*;v8::Function::Call.*outer .*_\[j\]") > 70


@pytest.mark.parametrize("arguments, status, message", [
    (["999999999"], 1, "no such process"),
    (["--", "/absent"], 1, "cannot run /absent: No such file"),
    (["-o", "/absent/a.svg", "--", "true"], 1, "cannot write /absent/a.svg"),
    (["-o", "a.png", "--", "true"], 2, ".folded, .svg or .pb.gz"),
    (["--rate", "0", "--", "true"], 2, "from 1 to"),
    (["--duration", "nan", "--", "true"], 2, "seconds"),
    (["--symbol-cache", ".", "--", "true"], 2, "has no option"),
    (["--search", "/absent", "/bin/true"], 1, "no such folder"),
    (["--waiting", "perf.data"], 2, "not a recording"),
    (["/bin/true"], 1, "put -- before it")])
def test_wrong_input(arguments, status, message):
    done = backstair("profile", *arguments, status=status)
    assert message in done.stderr and not done.stdout


@once
def test_stack_marks_a_folded_guess_too(tmp_path):
    run(tool("gcc"), "-xc", "-", "-fno-asynchronous-unwind-tables", "-o", tmp_path / "bare",
        input='#include <unistd.h>\nint main(void) { write(1, "ready\\n", 6); pause(); }')
    with running(tmp_path / "bare") as process:
        assert backstair("stack", process.pid, "--folded").stdout.startswith(f"[guessed];{START}")
