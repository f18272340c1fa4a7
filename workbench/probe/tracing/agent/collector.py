"""The collector's functions, as Python calls them."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

LIBRARY_VARIABLE, FOLDER_VARIABLE, CUPTI_VARIABLE = "CUDA_INJECTION64_PATH", "WORKBENCH_RECORDS", "WORKBENCH_CUPTI"
STARTED, FAILED, ALREADY_RUNNING, TAKEN = range(4)
DEVICE, TORCH, CUPY, PINNED = 0, 4, 5, 6  # of `enum allocator`

_WORD, _FLAG = ctypes.c_uint64, ctypes.c_int


class Collector:
    def __init__(self, path: str) -> None:
        self._library, quick = ctypes.CDLL(path), ctypes.PyDLL(path)  # the second keeps the GIL
        self.allocated, self.released = quick.collector_allocated, quick.collector_released
        self.allocated.argtypes, self.released.argtypes = (_FLAG, _WORD, _WORD, _FLAG), (_FLAG, _WORD)
        self.mark = quick.collector_mark
        self.driver_allocations, self.uses_host_memory = (
            quick.collector_driver_allocations,
            quick.collector_uses_host_memory,
        )
        self.mark.restype = self.driver_allocations.restype = _WORD
        self.hide, self._kernels = quick.collector_hide, quick.collector_captured_kernels
        self._kernels.restype = ctypes.c_char_p
        self.stop, self.exit = self._library.collector_stop, self._library.collector_exit
        self.flush, self.window = self._library.collector_flush, self._library.collector_window
        self.pause, self.synchronize = self._library.collector_pause, self._library.collector_synchronize

    def start(self, folder: str, cupti: str, *, automatic: bool, evicts: bool = False) -> int:
        return int(self._library.collector_start(os.fsencode(folder), os.fsencode(cupti), automatic, evicts))

    def note(self, facts: dict[str, Any], *, owed: bool = False) -> None:
        import json  # only now, so that a program's own json.py is not shadowed at the start

        self._library.collector_note(json.dumps(facts).encode(), owed)

    def captured_kernels(self) -> str:
        """The names of those that have been captured since the last call."""
        return str(self._kernels().decode(errors="replace"))

    def listen(self, listener: Callable[[], None] | None) -> None:
        """The callback is never freed, since another thread may be about to call it."""
        callback = listener and ctypes.CFUNCTYPE(None)(listener)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
        self._library.collector_listen(callback)
