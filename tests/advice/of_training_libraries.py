import accelerate
import lightning
import peft
import timm
import torch
import torchmetrics
from measure import peak, reached, saves

steps = range(10)


@saves(reached)
def accelerates_trials(cured):
    accelerator = accelerate.Accelerator()
    for _ in steps:
        accelerator.prepare(torch.nn.Linear(512, 512))
        if cured:
            accelerator.free_memory()
    return accelerator


@saves(reached)
def deleted_adapters(cured):
    settings = peft.LoraConfig(r=256, target_modules=["0"])
    model = peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(256, 256)), settings)
    for name in map(str, steps):
        model.add_adapter(name, settings)
        model.set_adapter(name)
        if cured:
            model.set_adapter("default")
            model.delete_adapter(name)
    return model


def updated(metric):
    metric.update(torch.rand(100_000), torch.randint(2, (100_000,)))
    metric.compute()
    return metric


@saves(reached)
def a_metric_that_is_reset(cured):
    metric = updated(torchmetrics.AUROC("binary"))
    return metric, cured and metric.reset()


@saves(reached)
def a_metric_with_thresholds(cured):
    return updated(torchmetrics.AUROC("binary", thresholds=200) if cured else torchmetrics.AUROC("binary"))


class Module(lightning.LightningModule):
    def __init__(self, is_logged=False):
        super().__init__()
        self.is_logged, self.outputs = is_logged, []

    def predict_step(self, batch):
        return torch.ones(1 << 22)

    def validation_step(self, batch):
        errors = torch.ones(1 << 20)
        name, value = "error", errors.mean()
        self.log(name, value, on_epoch=True) if self.is_logged else self.outputs.append(errors)


def trainer_and_batches(**settings):
    trainer = lightning.Trainer(logger=False, enable_progress_bar=False, enable_checkpointing=False, **settings)
    return trainer, torch.utils.data.DataLoader(steps)


@saves(peak)
def predictions_that_are_not_returned(cured):
    trainer, batches = trainer_and_batches()
    trainer.predict(Module(), batches, return_predictions=False) if cured else trainer.predict(Module(), batches)


@saves(reached)
def a_logged_average(cured):
    (trainer, batches), module = trainer_and_batches(), Module(is_logged=cured)
    trainer.validate(module, batches, verbose=False)
    return module


class Trained(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(16)])

    def training_step(self, batch):
        return self.layers(torch.ones(1 << 14, 16, dtype=self.dtype)).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


for advice in [dict(precision="bf16-mixed"), dict(precision="bf16-true")]:

    @saves(peak)
    def a_lower_precision(cured, advice=advice):
        trainer, batches = trainer_and_batches(max_steps=2, **(advice if cured else {}))
        trainer.fit(Trained(), batches)


@saves(peak)
def timms_checkpointing(cured):
    model = timm.create_model("vit_tiny_patch16_224")
    if cured:
        model.set_grad_checkpointing()
    model(torch.ones(8, 3, 224, 224)).sum().backward()
