"""A LightningModule collects its steps' outputs and never clears them."""

import sys
import time

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 8192)
        self.step_outputs = []

    def training_step(self, batch):
        image = self.net(batch)
        self.step_outputs.append(image.detach())
        time.sleep(0.02)
        return image.mean()

    def on_train_epoch_end(self):
        if "--fixed" in sys.argv:
            self.step_outputs.clear()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


model = Model()
trainer = lightning.Trainer(max_epochs=6, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(64 * 20, 8), batch_size=64))
