"""Each fold leaves a Lightning Trainer, its module and its optimizer in a cycle, which waits for the collector."""

import gc
import logging
import sys

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIXED = "--fixed" in sys.argv
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 1))

    def training_step(self, batch, index):
        x, y = batch
        return nn.functional.mse_loss(self.net(x), y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-4)


def run_fold():
    data = TensorDataset(torch.randn(512, 512), torch.randn(512, 1))
    trainer = L.Trainer(
        max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False
    )
    module = Regressor()
    trainer.fit(module, DataLoader(data, batch_size=64))
    return trainer.global_step


for _ in range(16):
    run_fold()
    if FIXED:
        gc.collect()
