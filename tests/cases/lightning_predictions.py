"""Trainer.predict collects every batch although nobody wants them."""

import sys
import time

import lightning
import torch


class Model(lightning.LightningModule):
    def predict_step(self, batch):
        time.sleep(0.025)
        return batch.repeat(1, 1024)


trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
loader = torch.utils.data.DataLoader(torch.randn(64 * 120, 8), batch_size=64)
trainer.predict(Model(), loader, return_predictions="--fixed" not in sys.argv)
