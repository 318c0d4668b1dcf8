"""Out of memory a third of the way through ViT-B/16, with a batch of 256 and a loader that prefetches."""

import sys

import timm
import torch
from torch.utils.data import DataLoader, Dataset

torch.cuda.set_per_process_memory_fraction(12 * 2**30 / torch.cuda.mem_get_info()[1])
batch, accumulation = (64, 4) if "--fixed" in sys.argv else (256, 1)


class Pictures(Dataset):
    def __len__(self):
        return 8 * batch

    def __getitem__(self, index):
        return torch.rand(3, 224, 224), index % 100


with torch.device("cuda"):
    model = timm.create_model("vit_base_patch16_224", num_classes=100)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
for step, (images, labels) in enumerate(DataLoader(Pictures(), batch, num_workers=2, pin_memory=True), 1):
    torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda()).backward()
    if step % accumulation == 0:
        optimizer.step()
        optimizer.zero_grad()
