"""Trains a language model with transformers' Trainer, or generates text with it."""

import contextlib
import os
import time

import staged
import torch
from steps import PAUSE, WARM_UP
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

# Given two GPUs, the Trainer would copy the model to both at each step.
os.environ["CUDA_VISIBLE_DEVICES"] = "0"


def llama():
    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 128}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=4))


class Clock(TrainerCallback):
    def on_step_begin(self, arguments, state, control, **_):
        if state.global_step == WARM_UP:
            staged.attach_here()
        time.sleep(PAUSE)

    def on_pre_optimizer_step(self, arguments, state, control, **_):
        staged.count_step()


def trainer():
    tokens = torch.ones(16, dtype=torch.long)
    arguments = TrainingArguments(
        max_steps=WARM_UP + 30,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    samples = [{"input_ids": tokens, "labels": tokens}] * 80
    Trainer(llama(), arguments, train_dataset=samples, callbacks=[Clock()]).train()


class Enough(Exception):
    pass


def stop_by_length(tokens, scores):
    """generate decides on the GPU whether to stop, and simulated kernels decide nothing."""
    if tokens.shape[1] == 24:
        raise Enough
    time.sleep(PAUSE / 2)
    return torch.zeros(1, dtype=torch.bool, device="cuda")


def generate():
    model = llama().half().cuda()
    prompt = torch.ones(1, 4, dtype=torch.long, device="cuda")
    staged.attach_here()
    for _ in range(3):
        with contextlib.suppress(Enough):
            model.generate(prompt, max_new_tokens=100, stopping_criteria=[stop_by_length])


staged.main(globals())
