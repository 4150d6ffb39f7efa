"""Generates text under torch.profiler, which writes trace.json."""

import torch
from torch.profiler import ProfilerActivity, profile
from transformers import LlamaConfig, LlamaForCausalLM

PROMPT, NEW_TOKENS = 4, 6


class Enough(Exception):
    pass


def stop_by_length(tokens: torch.Tensor, scores: object) -> torch.Tensor:
    """generate decides on the GPU whether to stop, and simulated kernels decide nothing."""
    if tokens.shape[1] == PROMPT + NEW_TOKENS:
        raise Enough
    return torch.zeros(1, dtype=torch.bool, device="cuda")


config = LlamaConfig(
    vocab_size=128,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
)
with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
    model = LlamaForCausalLM(config).half().cuda()
    prompt = torch.ones(1, PROMPT, dtype=torch.long, device="cuda")
    try:
        model.generate(prompt, max_new_tokens=100, stopping_criteria=[stop_by_length])
    except Enough:
        print(NEW_TOKENS, "tokens")
    torch.cuda.synchronize()
profiler.export_chrome_trace("trace.json")
