"""A kernel that indexes by a value on the GPU, out of the dispatcher's sight."""

import triton
import triton.language as tl


@triton.jit
def _read_row(table, at, out, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    tl.store(out + column, tl.load(table + tl.load(at) * WIDTH + column))


def read_row(table, at):
    out = table.new_empty(table.shape[1])
    _read_row[(1,)](table, at, out, table.shape[1])
    return out
