"""transformers' GPT-2 is captured, and a forward hook is added after that. With `fixed` it is added before."""

import sys

import torch
from transformers import GPT2Config, GPT2Model

torch.manual_seed(0)
model = GPT2Model(GPT2Config(n_layer=2, n_embd=64, n_head=4, vocab_size=100, use_cache=False)).cuda().eval()
tokens, steering = torch.randint(100, (1, 16), device="cuda"), torch.randn(64, device="cuda")


def steer():
    model.h[0].mlp.register_forward_hook(lambda _module, _inputs, output: output + steering)


if "fixed" in sys.argv:
    steer()
with torch.no_grad():
    model(tokens)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # fault
        result = model(tokens)
for request in range(7):
    if request == 5 and "fixed" not in sys.argv:
        steer()
    tokens.random_(100)
    graph.replay()
print(result.last_hidden_state[0, 0, 0].item())
