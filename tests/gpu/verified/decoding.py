"""A small transformer decodes with a static cache, by buckets in one pool. Its position is an int unless `fixed`."""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project, self.head = nn.Embedding(100, 32), nn.Linear(32, 96), nn.Linear(32, 100)
        self.register_buffer("cache", torch.zeros(2, 4, 64, 32))
        self.position = torch.zeros(1, dtype=torch.long, device="cuda") if FIXED else 0

    def forward(self, tokens):
        query, key, value = self.project(self.embed(tokens)).chunk(3, -1)
        cache, new = self.cache[:, : len(tokens)], torch.stack([key, value])
        if FIXED:
            cache.index_copy_(2, self.position, new[:, :, None])
        else:
            cache[:, :, self.position] = new  # fault
        return self.head(nn.functional.scaled_dot_product_attention(query[:, None], *cache)[:, 0]).argmax(-1)


class Engine:
    def __init__(self):
        self.model, self.graphs, self.outputs = Decoder().cuda().half(), {}, {}
        self.tokens, pool = torch.ones(4, dtype=torch.long, device="cuda"), torch.cuda.graph_pool_handle()
        for rows in (4, 2):
            tokens = self.tokens[:rows]
            self.model(tokens)
            with torch.cuda.graph(self.graphs.setdefault(rows, torch.cuda.CUDAGraph()), pool=pool):
                self.outputs[rows] = self.model(tokens)

    def step(self, rows):
        self.graphs[rows].replay()
        self.tokens[:rows] = self.outputs[rows]
        self.model.position += 1


torch.manual_seed(0)
with torch.inference_mode():
    engine = Engine()
    for step in range(12):
        engine.step(4 if step < 6 else 2)
    print(engine.tokens.tolist())
