"""Where libgcc crosses a frame so do we, inside the process, from outside and in a core."""

import pytest

from support import cores, harness, scenes

# The sanitizers object to a stack that is an array, and intercept backtrace().
pytestmark = pytest.mark.unsanitized


def views(name, folder):
    """glibc's frames from look() outward, and each of our walks of them with its stop."""
    with scenes.scene(harness.built("odd_frames"), name, folder=folder) as process:
        _, stop, *inside = process.lines[0].split()
        walks = [([int(pc, 16) for pc in inside], stop)]
        threads = [scenes.stack(process.pid, "--no-guess")[0],
                   scenes.stack(cores.kernel_core(process, folder), "--no-guess")[0]]
    walks += [(scenes.pcs(t[process.pid])[2:], t[process.pid]["stop"]) for t in threads]
    return process.expected[process.pid][1][1:], walks


@pytest.mark.parametrize("name", ["return_in_register", "return_stack", "same_sp", "undefined_sp",
                                  "callee_above", "signal_frame_of_no_size"])
def test_frame_is_crossed(name, tmp_path):
    expected, walks = views(name, tmp_path)
    assert len(expected) >= (36 if name == "return_stack" else 6)
    assert walks == [(expected, "end_of_stack")] * 3


def test_a_loop_at_one_stack_pointer_soon_ends(tmp_path):
    _, walks = views("endless", tmp_path)
    assert walks[0] == walks[1] == walks[2]
    assert walks[0][1] == "bad_stack" and len(walks[0][0]) <= 5
