"""Trains with Lightning, which accumulates gradients and validates after each epoch."""

import time

import lightning
import staged
import torch
from steps import PAUSE, WARM_UP, loader, network


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def on_train_batch_start(self, inputs, index):
        if (self.current_epoch, index) == (0, 2 * WARM_UP):
            staged.attach_here()

    def training_step(self, inputs):
        time.sleep(PAUSE / 2)
        return self.network(inputs).sum()

    def validation_step(self, inputs):
        self.network(inputs)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        optimizer.register_step_pre_hook(lambda *_: staged.count_step())
        return optimizer


def fit():
    trainer = lightning.Trainer(
        accelerator="cuda",
        devices=1,
        max_epochs=2,
        accumulate_grad_batches=2,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Model(), loader(40), loader(5))


staged.main(globals())
