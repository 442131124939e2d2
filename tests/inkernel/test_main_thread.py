"""Work on the main thread, which Python runs as a pending call."""

import sys

import pytest

from jupyter_kernel_recovery.agents.python.inkernel.main_thread import OnMainThread


def let_it_run():
    for _ in range(3):
        pass


@pytest.mark.parametrize("hook", ["trace", "profile"])
@pytest.mark.parametrize("moment", ["call", "work", "return"])
def test_asking_again_while_it_runs_does_not_hang_a_traced_thread(hook, moment):
    runs = []

    def work(_frame):
        runs.append(1)
        if moment == "work":
            on_main.ask()
        let_it_run()

    def watch(frame, event, _argument):
        if event == moment and frame.f_code is OnMainThread.__bool__.__code__:
            on_main.ask()
        return watch

    on_main, before, set_hook = OnMainThread(work), getattr(sys, f"get{hook}")(), getattr(sys, f"set{hook}")  # fmt: skip
    set_hook(watch)
    try:
        for _ in range(2):
            on_main.ask()
            let_it_run()
    finally:
        set_hook(before)
    assert len(runs) == 2


def test_it_runs_again_while_the_cell_keeps_an_error_that_passed_through():
    def work(_frame):
        raise TimeoutError

    on_main, errors = OnMainThread(work), []
    for _ in range(2):
        try:
            on_main.ask()
            let_it_run()
        except TimeoutError as error:
            errors.append(error)
    assert len(errors) == 2
