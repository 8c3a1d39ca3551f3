"""Keeps LAPACK to one thread while a program with mid-sized matrices runs.

At these sizes its threads gain little, and they meet at spinning barriers: with another core busy, a Cholesky
factorisation of 200 rows has taken a hundred times as long as on one thread. The setting is the process's, so it is
restored when the last such call ends.
"""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from jaxsimp.simp_ir import External, Function, call_graph

SMALLEST, LARGEST = 17 * 17, 2 * 512 * 512  # elements; below, LAPACK never uses threads, and above, they pay


def has_mid_sized_matrices(function: Function) -> bool:
    calls = [stmt for each in call_graph(function) for stmt in each.body.walk() if type(stmt) is External]
    sizes = [arg.size for call in calls if not call.symbol.may_fail for arg in call.args if arg.ndim > 1]
    return SMALLEST <= max(sizes, default=0) <= LARGEST


class _Limit:
    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController  # It finds only the libraries that are loaded by now.

        self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._reset()
        os.register_at_fork(after_in_child=self._after_fork)

    def _reset(self) -> None:
        self.lock, self.calls = threading.Lock(), 0

    def _after_fork(self) -> None:
        if self.calls:
            self._restore()
        self._reset()

    def _restore(self) -> None:
        for library, threads in zip(self.libraries, self.usual):
            library.set_num_threads(threads)

    def __enter__(self) -> None:
        with self.lock:
            if not self.calls:
                self.usual = [library.num_threads for library in self.libraries]
                for library in self.libraries:
                    library.set_num_threads(1)
            self.calls += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.calls -= 1
            if not self.calls:
                self._restore()


_limit, _making = cache(_Limit), threading.Lock()


def with_one_blas_thread(entry: Callable[..., Any]) -> Callable[..., Any]:
    with _making:
        limit = _limit()

    def call(*args: Any) -> Any:
        with limit:
            return entry(*args)

    return call
