"""The stand-in driver as a test program calls it. It is installed like a package, so its lines are not the user's."""

import contextlib
import ctypes
from ctypes import byref, c_uint64, c_void_p

_cuda = ctypes.CDLL("libcuda.so.1")
STREAM = 5


def start():
    _cuda.cuInit(0)


def allocate():
    _cuda.cuMemAlloc_v2(byref(address := c_uint64()), 256)
    return address


def free(address):
    _cuda.cuMemFree_v2(address)


def launch(buffer, stream=STREAM):
    _cuda.launch(c_void_p(stream), buffer)


def launch_badly():
    return _cuda.launch_badly(c_void_p(STREAM))


def copy_to_peer(target, source, stream=STREAM):
    _cuda.copy_to_peer(c_void_p(stream), target, source)


@contextlib.contextmanager
def capture(stream=STREAM, keep=True):
    graph, executable = c_void_p(), c_void_p()
    _cuda.cuStreamBeginCapture_v2(c_void_p(stream), 0)
    try:
        yield lambda: _cuda.cuGraphLaunch(executable, c_void_p(stream))
    finally:
        _cuda.cuStreamEndCapture(c_void_p(stream), byref(graph) if keep else None)
    if keep:
        _cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0))
