"""Steps whose graph passes the replay check, and that give another reason for doubt."""

import functools
import subprocess
import sys

import torch

from tests.gpu.cases.sound import randn

_TENANT = """
import sys
from cuda.bindings import driver
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(0)
print(flush=True)
sys.stdin.read()
"""


def faint_change():
    calls = 0

    def step(values, bins):
        nonlocal calls
        calls += 1
        totals = torch.zeros(8, device="cuda").scatter_add_(0, bins, values)
        return totals + 1e-12 * calls  # fault

    return step, (randn(200_000), torch.randint(8, (200_000,), device="cuda"))


def drifts():
    counter = functools.cache(lambda: torch.zeros((), device="cuda"))  # where no checkpoint finds it
    return lambda x: x * (counter().add_(1) < 200), (randn(256),)


def power_hungry():
    weight = randn(8192, 8192, dtype=torch.bfloat16)
    return lambda x: x @ weight @ weight @ weight, (randn(8192, 8192, dtype=torch.bfloat16),)


def with_a_tenant():
    tenant = subprocess.Popen([sys.executable, "-c", _TENANT], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    tenant.stdout.readline()
    return lambda x: x.sin().cos().exp().tanh() if tenant else x, (randn(256),)
