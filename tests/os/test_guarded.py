"""Reads and writes of memory that may not be there."""

import signal

import pytest

from support.harness import built, run


@pytest.mark.unsanitized  # the sanitizers need the calls that it denies
def test_guarded_copies_under_seccomp():
    for further in ([], ["no_pipe"], ["late_unmap"]):
        assert run(built("denied"), *further).stdout == "done refused done refused "
    # The control, and the case that the manual admits.
    run(built("denied"), "no_pipe", "late_unmap", status=-signal.SIGSEGV)
