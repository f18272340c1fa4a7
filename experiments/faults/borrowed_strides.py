"""The static input is contiguous, and the kernel is given the strides of the transposed example.

Eager on the static input is just as wrong as the replay, so no comparison shows it.
"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def second_column(matrix, column, row_stride, column_stride, ROWS: tl.constexpr):
    rows = tl.arange(0, ROWS)
    tl.store(column + rows, tl.load(matrix + rows * row_stride + column_stride))


example, column = torch.randn(16, 32, device="cuda").T, torch.zeros(32, device="cuda")
static, graph = example.contiguous(), torch.cuda.CUDAGraph()
second_column[(1,)](example, column, *example.stride(), ROWS=32)


def broken():
    with torch.cuda.graph(graph):
        second_column[(1,)](static, column, *example.stride(), ROWS=32)  # fault
    graph.replay()


def repaired():
    second_column[(1,)](static, column, *static.stride(), ROWS=32)
    with torch.cuda.graph(graph):
        second_column[(1,)](static, column, *static.stride(), ROWS=32)
    graph.replay()


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
