"""Sound: Lightning trains and validates a compiled model, with loader workers."""

import lightning
import torch
from torch import nn


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
        self.layers = torch.compile(layers, mode="reduce-overhead")

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", nn.functional.cross_entropy(self.layers(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


data = torch.utils.data.TensorDataset(torch.randn(128, 32), torch.randint(4, (128,)))
loader = torch.utils.data.DataLoader(data, batch_size=16, num_workers=2, pin_memory=True)
trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False, accelerator="gpu", devices=1)
trainer.fit(Classifier(), loader, loader)
