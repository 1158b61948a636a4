"""The main loop of a worker process, which calls one module's functions for its parent."""

import os
import resource
import signal
import sys
import threading
import time
from importlib import import_module
from multiprocessing.connection import Connection


def _end_with(parent: int) -> None:
    """Kill this process group once the parent has gone, so that a hung worker frees its GPU."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


def main(module_name: str, descriptor: str, parent: str) -> None:
    threading.Thread(target=_end_with, args=[int(parent)], daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected, and dumps are slow
    connection, module = Connection(int(descriptor)), import_module(module_name)
    connection.send((None, None))
    while True:
        name, arguments = connection.recv()
        try:
            connection.send((getattr(module, name)(*arguments), None))
        except Exception as error:  # noqa: BLE001 - the parent records it, and ends this process
            lines = str(error).strip().splitlines()
            connection.send((None, lines[-1] if lines else type(error).__name__))


if __name__ == "__main__":
    main(*sys.argv[1:])
