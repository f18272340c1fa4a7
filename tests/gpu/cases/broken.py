"""Silently wrong steps. Each docstring begins with the finding owed, and `# fault` marks the line that it must name."""

import itertools
import threading

import numpy as np
import torch
import triton
import triton.language as tl
from cuda.bindings import driver

from tests.gpu.cases.sound import randn
from workbench import Workload


@triton.jit(do_not_specialize=["shift"])
def _shifted(x, out, shift, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + shift)


def dropped_memset():
    """dropped-launch: cuda_stream"""
    total = torch.zeros(64, device="cuda")

    def step(x):
        driver.cuMemsetD32Async(total.data_ptr(), 0, 64, 0)  # fault
        return total.add_(x)

    return step, (randn(64),)


def dropped_copy():
    """dropped-launch: default stream"""
    staged = torch.zeros(64, device="cuda")

    def step(x):
        with torch.cuda.stream(torch.cuda.default_stream()):
            staged.copy_(x)  # fault
        return staged * 2

    return step, (randn(64),)


def dropped_in_a_thread():
    """dropped-launch: Each thread"""
    out = torch.zeros(64, device="cuda")

    def work(x):
        _shifted[(1,)](x, out, 1.0, 64)  # fault

    def step(x):
        thread = threading.Thread(target=work, args=(x,))
        thread.start()
        thread.join()
        return out * x

    return step, (randn(64),)


def dropped_cupy_raw_kernel():
    """dropped-launch: ExternalStream"""
    import cupy

    kernel = cupy.RawKernel('extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }', "twice")
    out = torch.zeros(64, device="cuda")

    def step(x):
        out.copy_(x)
        kernel((1,), (64,), (out.data_ptr(),))  # fault
        return out

    return step, (randn(64),)


def numpy_scalar():
    """frozen-value: gain"""
    generator = np.random.default_rng(0)

    def step(x):
        gain = generator.uniform(0.5, 2)
        return x * gain  # fault

    return step, (randn(64),)


def cpu_tensor():
    """frozen-value: temperature"""
    temperature = torch.tensor(1.0)

    def step(x):
        temperature.mul_(1.1)
        return (x / temperature).softmax(0)  # fault

    return step, (randn(64),)


def triton_scalar():
    """frozen-value: shift"""
    ticks = itertools.count(1)

    def step(x):
        out, shift = torch.empty_like(x), next(ticks) / 4
        _shifted[(1,)](x, out, shift, 64)  # fault
        return out

    return step, (randn(64),)


def launch_grid():
    """frozen-value: grid"""
    out, sizes = torch.zeros(1024, device="cuda"), itertools.cycle(range(1, 17))

    def step(x):
        _shifted[(next(sizes),)](x, out, 1.0, 64)  # fault
        return out

    return step, (randn(1024),)


def python_index():
    """frozen-value: cache"""
    cache, position = torch.zeros(64, 8, device="cuda"), [0]

    def step(x):
        row = cache[position[0] % 64]
        position[0] += 1
        row.copy_(x)  # fault
        return cache.sum(0)

    return step, (randn(8),)


def value_after_three_hundred_steps():
    """frozen-value: scale"""

    class Schedule(torch.nn.Module):
        steps = 0

        def forward(self, x):
            self.steps += 1
            scale = 1.0 if self.steps < 300 else 0.1
            return x * scale  # fault

    return Schedule(), (randn(64),)


def slight_drift_in_bfloat16():
    """frozen-value: rate"""
    settings = {"rate": 1.0}

    def step(x):
        settings["rate"] *= 0.999
        return x * settings["rate"]  # fault

    return step, (randn(4096, dtype=torch.bfloat16),)


def frozen_in_hidden_state():
    """frozen-value: decay"""
    average, count = torch.zeros(64, device="cuda"), [0]

    def step(x):
        count[0] += 1
        decay = 1 / count[0]
        average.lerp_(x, decay)  # fault
        return x * 2

    return step, (randn(64),)


def swapped_buffers():
    """rebound-state: front"""
    front, back = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")

    def step(x):
        nonlocal front, back
        torch.add(front, x, out=back)
        front, back = back, front  # fault
        return front * 1

    return step, (randn(64),)


def rebound_and_never_returned():
    """rebound-state: total"""
    total = torch.zeros(64, device="cuda")

    def step(x):
        nonlocal total
        total = total + x  # fault

    return step, (randn(64),)


def every_kind_of_read_back():
    """host-sync"""

    def step(x):
        positive = x[x > 0]  # fault
        scale = torch.tensor([2.0], device="cuda")  # fault
        torch.cuda.synchronize()  # fault
        return x * scale + sum(positive.tolist())  # fault

    return step, (randn(64),)


def cached_result():
    """input-ignored"""
    kept = {}

    def step(x):
        if not kept:
            kept["result"] = x.softmax(0)
        return kept["result"]

    return Workload(step, (randn(64),), reference=lambda x: x.softmax(0))


def own_graph_dropped():
    """dropped-launch"""
    graph, doubled, out = [], torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")

    def step(x):
        if not graph:
            graph.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graph[0]):
                torch.mul(x, 2, out=doubled)
                with torch.cuda.stream(torch.cuda.default_stream()):
                    torch.sin(doubled, out=out)  # fault
        graph[0].replay()
        return out

    return step, (randn(64),)


def stale_scale_in_bfloat16():
    """wrong-output"""
    scales = {}

    def step(x):
        if x._version not in scales:
            scales[x._version] = x.abs().amax()
        return x / scales[x._version] * 127

    return step, (randn(256, 256, dtype=torch.bfloat16),)
