"""The GPU, as far as it does not depend on one capture. Tests put a stand-in for CPU tensors in its place."""

import torch

from workbench.graphs.cuda.pools import Pool
from workbench.graphs.cuda.segments import Randomness, SegmentCapturer


class Backend:
    def pool(self, device: torch.device) -> Pool:
        return Pool(device)

    def capturer(
        self, pool: Pool, *, randomness: Randomness, beside: SegmentCapturer | None, branches: int
    ) -> SegmentCapturer:
        return SegmentCapturer(pool, randomness=randomness, beside=beside, branches=branches)

    def choose(self, tensors: list[torch.Tensor]) -> torch.device | None:
        """The device to capture on, if there is one."""
        own = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
        return own or (torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_initialized() else None)

    def capturing(self) -> bool:
        return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def random_offset(device: torch.device | None) -> int:
    """It moves whenever random numbers are drawn on that GPU."""
    return torch.cuda.default_generators[device.index].get_offset() if device and device.type == "cuda" else 0


def synchronize(device: torch.device) -> None:
    """The current stream alone: another thread may be capturing, or waiting for another rank."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
