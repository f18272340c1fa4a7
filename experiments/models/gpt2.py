"""GPT-2 (124M) on a short prompt, with random weights.

In an eager call transformers reads a tensor back, and finds that it needs no attention mask. In an ordinary capture it
builds one. The transform sees that the tensor is a constant, and keeps to the eager kernels. It needs transformers:
`pip install '.[models]'`.
"""

import torch
import transformers


def build(batch: int = 1, tokens: int = 32, layers: int = 12):
    config = transformers.GPT2Config(n_layer=layers, use_cache=False)
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(config).to(torch.bfloat16).eval().requires_grad_(False)

    def step(ids):
        return model(ids).logits

    return step, (torch.randint(config.vocab_size, (batch, tokens), device="cuda"),)
