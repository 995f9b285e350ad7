#!/usr/bin/env python3
"""Times a DLL and PDB for 1,000 functions against lld-link /debug: run.py BUILD_FOLDER"""

import pathlib
import subprocess
import sys
import tempfile
import time

FUNCTIONS, ROUNDS, GOAL = 1000, 25, 5


def compile_functions(folder: pathlib.Path, count: int) -> pathlib.Path:
    """Each function has a frame, parameters, locals and a struct type of its own."""
    source = folder / f"functions{count}.c"
    source.write_text("".join(f"""
struct state{n} {{ int count; long long sum; }};
int function{n}(int limit, int (*step)(int)) {{
    struct state{n} state;
    state.sum = {n};
    for (state.count = 0; state.count < limit; state.count++) {{
        int value = step(state.count);
        state.sum += value;
    }}
    return (int)state.sum;
}}
""" for n in range(count)))
    output = source.with_suffix(".obj")
    subprocess.run(["clang-19", "--target=x86_64-pc-windows-msvc", "-g", "-gcodeview", "-c",
                    source, "-o", output], check=True)
    return output


def run(folder: pathlib.Path, *command: object) -> tuple[float, str]:
    """The milliseconds that a process takes to write new files, and its output."""
    for old in folder.glob("jit.*"):
        old.unlink()
    start = time.perf_counter()
    done = subprocess.run([str(word) for word in command], check=True, capture_output=True)
    elapsed = 1000 * (time.perf_counter() - start)
    assert (folder / "jit.dll").exists() and (folder / "jit.pdb").exists()
    return elapsed, done.stdout.decode()


def main() -> int:
    ours = pathlib.Path(sys.argv[1] if sys.argv[1:] else "build-bench") / "bin/bench-pdb"
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        large, tiny = compile_functions(folder, FUNCTIONS), compile_functions(folder, 1)
        lld = ["lld-link-19", "/dll", "/noentry", "/nodefaultlib", "/debug", "/fixed",
               "/dynamicbase:no", f"/out:{folder}/jit.dll"]
        rounds = []
        for _ in range(ROUNDS):
            rounds.append((float(run(folder, ours, large, folder, 3)[1]) / 1000,
                           run(folder, ours, large, folder, 0)[0], run(folder, *lld, large)[0],
                           run(folder, *lld, tiny)[0]))
    inside, process, theirs, floor = (min(column) for column in zip(*rounds))
    print(f"{FUNCTIONS} functions, best of {ROUNDS}")
    print(f"whole process     backstair {process:6.2f} ms   lld-link {theirs:6.2f} ms   "
          f"{theirs / process:5.1f}x (goal {GOAL}x)")
    print(f"running process   backstair {inside:6.2f} ms   lld-link {theirs:6.2f} ms   "
          f"{theirs / inside:5.1f}x")
    print(f"less its start-up backstair {inside:6.2f} ms   lld-link {theirs - floor:6.2f} ms   "
          f"{(theirs - floor) / inside:5.1f}x")
    return 0 if theirs / process >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
