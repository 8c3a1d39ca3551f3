"""Keeps a measurement apart from the user's cache, and from what earlier measurements left in the process."""

import atexit
import multiprocessing
import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import patch

PROCESSES = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.


def use_empty_cache() -> None:
    """Compile times are then cold, and include writing to the cache. Child processes share it."""
    os.environ["JAXSIMP_CACHE_DIR"] = folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)


def in_fresh_process(call: Callable[[], Any], **environment: str) -> Any:
    """The result of a picklable call. It may limit its own time with `signal.alarm`, which raises `TimeoutError`."""
    receiver, sender = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_send_result, args=(call, sender), daemon=True)
    with sender, patch.dict(os.environ, environment):
        process.start()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        error = TimeoutError if process.exitcode == -signal.SIGALRM else ChildProcessError
        raise error(f"the measuring process ended with status {process.exitcode}") from None
    finally:
        process.join()


def _send_result(call: Callable[[], Any], sender: Connection) -> None:
    sender.send(call())
