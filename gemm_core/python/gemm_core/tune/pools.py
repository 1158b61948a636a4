"""Hands jobs to whichever worker is free."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gemm_core.tune.workers import Worker

_Result = TypeVar("_Result")


class Pool:
    """Runs each job on whichever worker is free."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = workers
        self._threads = ThreadPoolExecutor(len(workers))
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    def submit(self, job: Callable[[Worker], _Result]) -> Future[_Result]:
        def run() -> _Result:
            worker = self._idle.get()
            try:
                return job(worker)
            finally:
                self._idle.put(worker)

        return self._threads.submit(run)

    def close(self) -> None:
        """End the workers. Unless their deadline has expired, this waits for their calls."""
        self._threads.shutdown(cancel_futures=True)
        for worker in self.workers:
            worker.end()


def finished(result: _Result) -> Future[_Result]:
    """Return a future that already has its result."""
    future: Future[_Result] = Future()
    future.set_result(result)
    return future
