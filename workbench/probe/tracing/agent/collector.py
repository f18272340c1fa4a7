"""The collector's functions, as Python calls them."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

LIBRARY_VARIABLE, FOLDER_VARIABLE, CUPTI_VARIABLE = "CUDA_INJECTION64_PATH", "WORKBENCH_RECORDS", "WORKBENCH_CUPTI"
STARTED, FAILED, ALREADY_RUNNING, TAKEN = range(4)
DEVICE, TORCH, CUPY, PINNED = 0, 4, 5, 6  # of `enum allocator`

_WORD, _FLAG = ctypes.c_uint64, ctypes.c_int
_CAPTURE_HOOK, _LISTENER = ctypes.CFUNCTYPE(None, _FLAG, _WORD, _FLAG), ctypes.CFUNCTYPE(None)


class Collector:
    def __init__(self, path: str) -> None:
        self._library, quick = ctypes.CDLL(path), ctypes.PyDLL(path)  # the second keeps the GIL
        self.allocated, self.released = quick.collector_allocated, quick.collector_released
        self.allocated.argtypes, self.released.argtypes = (_FLAG, _WORD, _WORD, _FLAG), (_FLAG, _WORD)
        self.mark = quick.collector_mark
        self.mark.restype = _WORD
        self.stop, self.exit = self._library.collector_stop, self._library.collector_exit
        self.flush, self.window = self._library.collector_flush, self._library.collector_window
        self.pause, self.synchronize = self._library.collector_pause, self._library.collector_synchronize

    def start(self, folder: str, cupti: str, *, automatic: bool, evicts: bool = False) -> int:
        return int(self._library.collector_start(os.fsencode(folder), os.fsencode(cupti), automatic, evicts))

    def note(self, facts: dict[str, Any], *, owed: bool = False) -> None:
        import json  # only now, so that a program's own json.py is not shadowed at the start

        self._library.collector_note(json.dumps(facts).encode(), owed)

    def on_capture(self, hook: Callable[[int, int, int], None] | None) -> None:
        self._library.collector_on_capture(hook and self._callback(_CAPTURE_HOOK, hook))

    def listen(self, listener: Callable[[], None] | None) -> None:
        self._library.collector_listen(listener and self._callback(_LISTENER, listener))

    def _callback(self, kind: Any, function: Callable[..., None]) -> Any:
        """No exception can cross CUPTI. The callback is never freed, since another thread may be about to call it."""

        def guarded(*arguments: int) -> None:
            try:
                function(*arguments)
            except Exception as error:
                self.note({"fault": f"{type(error).__name__}: {error}"})
            except KeyboardInterrupt:
                threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()

        callback = kind(guarded)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
        return callback
