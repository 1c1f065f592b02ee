"""Gradient descent that can be stopped and resumed. A step's batch depends only on the seed and its number."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

_WARM_UP, _SAVE_EVERY = 100, 1000
_MUON_RATE, _ADAM_RATE, _DECAY, _MOMENTUM = 0.008, 2e-3, 0.015, 0.95


class Muon(torch.optim.Optimizer):
    """Keller Jordan's optimiser, which steps along the orthogonalised momentum, and needs far fewer steps than Adam.

    PyTorch's own takes only matrices, one at a time. This takes the layers of each shape together.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        shapes = dict.fromkeys(weight.shape for weight in weights)
        super().__init__([{"params": [each for each in weights if each.shape == shape]} for shape in shapes], {"lr": 0})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            gradients = torch.stack([weight.grad for weight in group["params"]]).flatten(2)
            momentum = self.state[group["params"][0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.mul_(_MOMENTUM).add_(gradients)
            for weight, move in zip(group["params"], _orthogonalised(gradients + _MOMENTUM * momentum)):
                weight.mul_(1 - _DECAY * group["lr"]).sub_(move.reshape(weight.shape), alpha=group["lr"])


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):  # Newton-Schulz steps, with Jordan's coefficients.
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445)
    return matrices


class Batches(Dataset):
    """Each step's batch, from a function of a random generator and the share of the training that is done."""

    def __init__(self, draw: Callable[[np.random.Generator, float], Any], steps: int, seed: int) -> None:
        self.draw, self.steps, self.seed = draw, steps, seed

    def __getitem__(self, step: int) -> Any:
        return self.draw(np.random.default_rng([self.seed, step]), step / self.steps)


def train(model: nn.Module, loss: Callable[[Any, Any], Tensor], batches: Batches, checkpoint: Path) -> None:
    """Go on from `checkpoint`, if there is one, until all the steps are done. Another process draws the batches."""
    steps = batches.steps
    named = dict(model.named_parameters())
    hidden = [value for name, value in named.items() if name.endswith("weight") and "last" not in name]
    muon = Muon(hidden)
    adam = torch.optim.Adam([each for each in named.values() if each not in set(hidden)], betas=(0.9, 0.99), fused=True)
    parts, done = {"model": model, "muon": muon, "adam": adam}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["done"]
    losses, start = [], time.perf_counter()
    loader = DataLoader(batches, None, sampler=range(done, steps), num_workers=1, prefetch_factor=16)
    for step, batch in enumerate(loader, done):
        model.zero_grad()
        (value := loss(model, batch)).backward()
        if nn.utils.clip_grad_norm_(named.values(), 1, foreach=True).isfinite():
            pace = min((step + 1) / _WARM_UP, 1, (1 - step / steps) / 0.85 + 0.005)
            for optimiser, rate in ((muon, _MUON_RATE), (adam, _ADAM_RATE)):
                for group in optimiser.param_groups:
                    group["lr"] = rate * pace
                optimiser.step()
            losses.append(value.item())
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            unfinished = checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"done": step + 1}, unfinished)
            unfinished.replace(checkpoint)
            print(
                f"Step {step + 1} of {steps}: loss {np.mean(losses):.4f}, {time.perf_counter() - start:.0f} s",
                flush=True,
            )
            losses.clear()
