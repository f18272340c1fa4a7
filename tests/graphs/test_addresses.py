"""The check that a launch waits for."""

import pytest
import torch

from workbench.graphs.cuda import addresses


def test_this_torch_keeps_its_addresses_where_they_can_be_read():
    assert addresses._position() is not None


@pytest.mark.parametrize("found", [True, False], ids=["read in place", "asked of torch"])
@pytest.mark.parametrize("nbytes", [0, 1 << 20])
def test_only_a_storage_that_gives_up_its_memory_is_a_change(monkeypatch, found, nbytes):
    if not found:
        monkeypatch.setattr(addresses, "_position", lambda: None)
    tensors = [torch.ones(size) for size in (0, 3, 5)]
    held = addresses.Addresses([tensor.untyped_storage() for tensor in tensors])
    tensors[1].add_(1).data = torch.zeros(3)
    assert held.unchanged()
    tensors[2].untyped_storage().resize_(nbytes)
    assert not held.unchanged()
