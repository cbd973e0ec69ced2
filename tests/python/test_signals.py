"""Wherever a signal lands, the command stops without a trace, and leaves every file as it was."""

import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import zarr

from pyconfounded._cli.signals import STOPS, stoppable
from pyconfounded._runtime.files import atomic

PROGRAM = """
import runpy, signal, threading
from pyconfounded._cli import apply
from pyconfounded._runtime.files import atomic

def run(args):
    with atomic("out.zarr") as scratch:
        {}

apply.run = run
runpy.run_module("pyconfounded", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def listening():
    """A background job inherits ignored signals. Python's own handler becomes the default in a child process."""
    before = {stop: signal.signal(stop, signal.default_int_handler) for stop in STOPS}
    yield
    for stop, handler in before.items():
        signal.signal(stop, handler)


def ending(program, folder):
    """The exit status and the messages of `python -m`, and the files that it leaves."""
    (folder / "program.py").write_text(program)
    words = [sys.executable, "-B", "-m", "program", "apply", "model", "in.h5ad"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stderr, {path.name for path in folder.iterdir()} - {"program.py"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_leaves_the_input_alone(bulk, stop, tmp_path):
    bulk.write_h5ad(tmp_path / "in.h5ad")
    before = (tmp_path / "in.h5ad").read_bytes()
    words = [sys.executable, "-m", "pyconfounded", "correct", "in.h5ad", "--method", "paper"]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while len(list(tmp_path.iterdir())) < 2 and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_signal_in_generated_code_gives_the_same_status(tmp_path):
    body = 'exec("signal.raise_signal(signal.SIGTERM)")'
    assert ending(PROGRAM.format(body), tmp_path) == (130, "Interrupted.\n", set())


def test_what_a_thread_writes_after_the_interrupt_is_cleared_too(tmp_path):
    write = "lambda: (threading.main_thread().join(), scratch.mkdir(parents=True))"
    body = f"threading.Thread(target={write}).start(); signal.raise_signal(signal.SIGINT)"
    assert ending(PROGRAM.format(body), tmp_path) == (130, "Interrupted.\n", set())


def test_ctrl_c_while_libraries_load_ends_the_process_quietly(tmp_path):
    (tmp_path / "torch.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    assert ending("import pyconfounded.__main__", tmp_path) == (-signal.SIGINT, "", {"torch.py"})


def test_an_interrupt_that_a_library_swallows_is_raised_again():
    with pytest.raises(KeyboardInterrupt), stoppable():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        for _ in range(3000):
            time.sleep(0.01)


@pytest.mark.parametrize(("interrupted", "expected"), [(True, KeyboardInterrupt), (False, ImportError)])
def test_an_error_counts_as_an_interrupt_only_after_a_signal(interrupted, expected):
    with pytest.raises(expected), stoppable():
        try:
            if interrupted:
                signal.raise_signal(signal.SIGINT)
        finally:
            raise ImportError("initialization failed")


def test_a_second_signal_lets_the_cleaning_finish():
    cleaned = False
    with pytest.raises(KeyboardInterrupt), stoppable():
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            signal.raise_signal(signal.SIGINT)
            cleaned = True
    assert cleaned


def test_an_ignored_signal_stays_ignored_and_handlers_are_put_back():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    before = [signal.getsignal(stop) for stop in STOPS]
    with stoppable():
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    assert [signal.getsignal(stop) for stop in STOPS] == before


@pytest.mark.parametrize(("moves", "expected"), [(1, "old"), (2, "new")])
def test_an_interrupt_while_a_store_is_replaced_leaves_one_whole(moves, expected, tmp_path, monkeypatch):
    store, replace, made = tmp_path / "out.zarr", Path.replace, count(1)
    zarr.open_group(store).attrs["age"] = "old"

    def interrupted(source, target):
        replace(source, target)
        if next(made) == moves:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), atomic(store) as scratch:
        zarr.open_group(scratch).attrs["age"] = "new"
        monkeypatch.setattr(Path, "replace", interrupted)
    assert list(tmp_path.iterdir()) == [store]
    assert zarr.open_group(store, mode="r").attrs["age"] == expected
