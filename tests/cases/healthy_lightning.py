"""Healthy: a Lightning fit with validation, a logged metric and DataLoader workers."""

import lightning
import torch
import torchmetrics


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(16 * 62 * 62, 10)]
        self.net = torch.nn.Sequential(*layers)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.accuracy(self.net(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


data = torch.utils.data.TensorDataset(torch.randn(2048, 3, 64, 64), torch.randint(10, (2048,)))
train, validation = (torch.utils.data.DataLoader(data, 64, num_workers=2, multiprocessing_context="fork") for _ in "tv")
lightning.Trainer(max_epochs=3, enable_progress_bar=False).fit(Classifier(), train, validation)
