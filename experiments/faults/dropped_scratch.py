"""Scratch memory is tidied away once the capture has used it, so the graph points into freed memory.

What it returns is right. The damage is to whichever tensor is given that memory next.
"""

import functools

import torch


def build(fixed: bool = False):
    scratch = functools.cache(lambda size: torch.empty(size, device="cuda"))

    def broken(x):
        total = torch.exp(x, out=scratch(len(x))).sum()
        if torch.cuda.is_current_stream_capturing():
            scratch.cache_clear()  # fault
        return total

    def repaired(x):
        total = torch.exp(x, out=scratch(len(x))).sum()
        return total

    return repaired if fixed else broken, (torch.randn(1024, device="cuda"),)
