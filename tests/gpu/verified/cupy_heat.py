"""A CuPy simulation, with no torch, shortens its time step. That is a float unless `fixed`."""

import sys

import cupy

stream = cupy.cuda.Stream(non_blocking=True)
with stream:
    heat, change = cupy.linspace(0, 9, 258, dtype="float32") ** 2, cupy.zeros(256, "float32")
    settings = {"dt": cupy.asarray(0.2, "float32") if "fixed" in sys.argv else 0.2}

    def advance():
        cupy.subtract(heat[2:], heat[1:-1], out=change)
        cupy.multiply(change, settings["dt"], out=change)
        heat[1:-1] += change

    advance()
    stream.begin_capture()  # fault
    advance()
    graph = stream.end_capture()
    for step in range(30):
        if step == 20:
            settings["dt"] *= 0.5
        graph.launch(stream)
    print(heat.sum())
