"""In a thread, a temporary of a CuPy capture goes back to the pool and on to a new array. `fixed` gives it its own."""

import sys
import threading

import cupy


def work():
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.ones(2048, "float32"), cupy.zeros(2048, "float32")
        pool = cupy.cuda.MemoryPool() if "fixed" in sys.argv else cupy.get_default_memory_pool()
        with cupy.cuda.using_allocator(pool.malloc):
            cupy.sqrt(x + 3, out=out)
            stream.begin_capture()
            cupy.sqrt(x + 3, out=out)  # fault
            graph = stream.end_capture()
        history = cupy.zeros(2048, "float32")
        graph.launch(stream)
        print(history.sum())


thread = threading.Thread(target=work)
thread.start()
thread.join()
