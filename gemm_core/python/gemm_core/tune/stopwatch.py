"""Times calls: with events on a GPU, and with the clock on the host."""

import ctypes
import time
from collections.abc import Callable

from gemm_core._constants import HOST
from gemm_core._device import Device

_USLEEP = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)
_HOST_MICROSECONDS_PER_CALL = 30  # more than it takes to queue one


class Stopwatch:
    """Times calls, with events on a GPU and with the clock on the host."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._start, self._end = ctypes.c_void_p(), ctypes.c_void_p()
        if device.memory != HOST:
            device.call("EventCreate", ctypes.byref(self._start))
            device.call("EventCreate", ctypes.byref(self._end))

    def microseconds_per_call(self, run: Callable[[], None], calls: int) -> float:
        if self._device.memory == HOST:
            begin = time.perf_counter()
            for _ in range(calls):
                run()
            return (time.perf_counter() - begin) * 1e6 / calls
        # The stream sleeps while the calls are queued, or a short kernel would time the host.
        pause = ctypes.c_void_p((calls + 3) * _HOST_MICROSECONDS_PER_CALL)
        self._device.call("LaunchHostFunc", None, _USLEEP, pause)
        if calls > 1:
            run()  # the first after a pause is slower
        self._device.call("EventRecord", self._start, None)
        for _ in range(calls):
            run()
        self._device.call("EventRecord", self._end, None)
        self._device.call("EventSynchronize", self._end)
        milliseconds = ctypes.c_float()
        self._device.call("EventElapsedTime", ctypes.byref(milliseconds), self._start, self._end)
        return max(milliseconds.value * 1000 / calls, 0.001)
