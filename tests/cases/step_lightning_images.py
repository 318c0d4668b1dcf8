"""A ResNet under Lightning runs out in its second stage."""

import sys

import lightning
import timm
import torch

torch.cuda.set_per_process_memory_fraction(10 * 2**30 / torch.cuda.mem_get_info()[1])
batch, accumulation = (96, 2) if "--fixed" in sys.argv else (192, 1)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = timm.create_model("resnet50")

    def training_step(self, images):
        return self.net(images).logsumexp(-1).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


loader = torch.utils.data.DataLoader(torch.zeros(3, 224, 224).expand(24 * batch, -1, -1, -1), batch)
options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
lightning.Trainer(max_epochs=1, accumulate_grad_batches=accumulation, **options).fit(Classifier(), loader)
