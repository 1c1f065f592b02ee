"""Gradient descent that can be stopped and resumed."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from training.batches import Batches
from training.muon import Muon

_WARM_UP, _SAVE_EVERY = 100, 1000
_AVERAGED = 0.15  # Any one step's weights lean towards the latest batches, so this last share of them is averaged.
_MUON_RATE, _ADAM_RATE = 0.008, 2e-3


def train(model: nn.Module, loss: Callable[[Any, Any], Tensor], batches: Batches, checkpoint: Path) -> nn.Module:
    """Go on from `checkpoint`, if there is one, until all the steps are done. Return the averaged model."""
    steps = batches.steps
    named = dict(model.named_parameters())
    hidden = [value for name, value in named.items() if name.endswith("weight") and "last" not in name]
    muon = Muon(hidden)
    adam = torch.optim.Adam([each for each in named.values() if each not in set(hidden)], betas=(0.9, 0.99), fused=True)
    mean = AveragedModel(model)
    parts, done = {"model": model, "muon": muon, "adam": adam, "mean": mean}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["done"]
    losses, start = [], time.perf_counter()
    for step, batch in zip(range(done, steps), batches.starting_at(done)):
        model.zero_grad()
        (value := loss(model, batch)).backward()
        if nn.utils.clip_grad_norm_(named.values(), 1, foreach=True).isfinite():
            pace = min((step + 1) / _WARM_UP, 1, (1 - step / steps) / 0.85 + 0.005)
            for optimiser, rate in ((muon, _MUON_RATE), (adam, _ADAM_RATE)):
                for group in optimiser.param_groups:
                    group["lr"] = rate * pace
                optimiser.step()
            losses.append(value.item())
        if step + 1 > (1 - _AVERAGED) * steps:
            mean.update_parameters(model)
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            unfinished = checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"done": step + 1}, unfinished)
            unfinished.replace(checkpoint)
            print(
                f"Step {step + 1} of {steps}: loss {np.mean(losses):.4f}, {time.perf_counter() - start:.0f} s",
                flush=True,
            )
            losses.clear()
    return mean.module
