"""Sound, under `accelerate launch`: an encoder layer is graphed with make_graphed_callables, and trained."""

import torch
from accelerate import Accelerator
from torch import nn

accelerator = Accelerator(gradient_accumulation_steps=2)
layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).to(accelerator.device)
layer = torch.cuda.make_graphed_callables(layer, (torch.randn(8, 16, 64, device="cuda", requires_grad=True),))
model = nn.Sequential(nn.Embedding(100, 64), layer, nn.Linear(64, 100))
loader = torch.utils.data.DataLoader(torch.randint(100, (96, 16)), batch_size=8)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), fused=True), loader)
for tokens in loader:
    with accelerator.accumulate(model):
        accelerator.backward(nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()))
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
