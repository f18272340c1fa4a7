"""make_graphed_callables, in an ordinary training loop. The module's temperature is a float unless `fixed`."""

import sys

import torch
from torch import nn


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.drop = nn.Linear(16, 8), nn.Dropout(0.2)
        self.temperature = torch.ones((), device="cuda") if "fixed" in sys.argv else 1.0

    def forward(self, x):
        return (self.gate(self.drop(x)) / self.temperature).softmax(-1)  # fault


torch.manual_seed(0)
router = Router().cuda()
torch.cuda.make_graphed_callables(router, (torch.randn(4, 16, device="cuda", requires_grad=True),))
optimizer = torch.optim.SGD(router.parameters(), 0.1)
for step in range(12):
    if step == 5:
        router.temperature *= 0.5
    optimizer.zero_grad()
    router(torch.randn(4, 16, device="cuda", requires_grad=True))[:, 0].sum().backward()
    optimizer.step()
print(router.gate.weight.sum().item())
