"""End a command, and every process that it started, soon after Ctrl-C or SIGTERM.

Python runs a signal's handler only when its main thread is between calls, and waits at exit for other threads. So a
watcher thread gives the main thread a moment to clean up, and then ends the process whatever it is doing.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

GRACE_SECONDS = 0.8
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_cleanups: list[Callable[[], object]] = []
_received: list[int] = []
_ending = threading.Lock()


@contextmanager
def cleaning_up(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` if a signal ends the command in this block, even if the main thread never leaves it."""
    _cleanups.append(cleanup)
    try:
        yield
    finally:
        _cleanups.remove(cleanup)


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """Turn a signal into `KeyboardInterrupt` in this block, and then end the process by that signal."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    try:
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, _interrupt)
        yield
    finally:
        if _received:
            _end(_received[0])


def _interrupt(number: int, _: object) -> None:
    if _received:
        return  # A second signal must not break into the cleaning up.
    _received.append(number)
    _hurry()
    # Before unwinding, which kills a pipe's shell and so hides the programs that the shell started.
    _kill_descendants()
    raise KeyboardInterrupt


def _watch(reader: int) -> None:
    while (number := os.read(reader, 1)[0]) not in _SIGNALS:
        pass
    _hurry()
    time.sleep(GRACE_SECONDS)
    _end(number)


def _hurry() -> None:
    """Keep busy threads from delaying the end, and from reporting the errors that it causes them."""
    sys.setswitchinterval(1e-5)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _kill_descendants() -> None:
    import psutil  # Slow to import, and rarely needed.

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _refuse_new_processes(event: str, _: object) -> None:
    if event == "subprocess.Popen":
        raise KeyboardInterrupt


def _end(number: int) -> NoReturn:
    import ctypes

    with _ending:
        try:
            for cleanup in _cleanups[::-1]:
                cleanup()
            sys.addaudithook(_refuse_new_processes)
            _kill_descendants()
        finally:
            # A shell stops its loop only if we die of the signal. `signal.signal` works in the main thread alone.
            ctypes.CDLL(None).signal(number, None)
            signal.raise_signal(number)
            os._exit(128 + number)
