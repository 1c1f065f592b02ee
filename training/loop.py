"""Gradient descent that can be stopped and resumed, on a CPU or a GPU."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from training.muon import Muon

_WARM_UP, _SAVE_EVERY = 100, 1000
_MUON_RATE, _ADAM_RATE = 0.008, 2e-3
Step = Callable[[Any], Tensor]


class Descent:
    """Takes one step on a batch, and returns its loss. It never waits for the device, so a step can be recorded."""

    def __init__(self, model: nn.Module, loss: Callable[[Any, Any], Tensor]) -> None:
        named = dict(model.named_parameters())
        hidden = [value for name, value in named.items() if name.endswith("weight") and "last" not in name]
        others = [each for each in named.values() if each not in set(hidden)]
        self.model, self._loss, self.device = model, loss, hidden[0].device
        self.muon = Muon(hidden, torch.zeros((), device=self.device))
        self.adam = torch.optim.Adam(
            others, torch.zeros((), device=self.device), (0.9, 0.99), fused=True, capturable=self.device.type == "cuda"
        )

    def set_pace(self, step: int, steps: int) -> None:
        pace = min((step + 1) / _WARM_UP, 1, (1 - step / steps) / 0.85 + 0.005)
        for optimiser, rate in ((self.muon, _MUON_RATE), (self.adam, _ADAM_RATE)):
            for group in optimiser.param_groups:
                group["lr"].fill_(rate * pace)

    def __call__(self, batch: Any) -> Tensor:
        self.model.zero_grad()
        (value := self._loss(self.model, batch)).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1, foreach=True)
        for each in self.model.parameters():
            each.grad.nan_to_num_(0, 0, 0)  # A batch that overflows teaches nothing.
        self.muon.step()
        self.adam.step()
        return value.detach()


def recorded(step: Step) -> Step:
    """Record a step as a CUDA graph for each shape of batch. Launching its kernels one by one would take most of it."""
    graphs = {}

    def replay(batch: Any) -> Tensor:
        if batch[0].shape not in graphs:
            held, graph, stream = batch._make(map(torch.clone, batch)), torch.cuda.CUDAGraph(), torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                step(held)  # The libraries make their plans.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                graphs[batch[0].shape] = graph, held, step(held)
        graph, held, value = graphs[batch[0].shape]
        for place, each in zip(held, batch):
            place.copy_(each)
        graph.replay()
        return value.clone()

    return replay


def train(descent: Descent, batches: Callable[[int], Iterable], steps: int, checkpoint: Path) -> None:
    """Go on from `checkpoint`, if there is one, until all the steps are done. `batches` starts at a given step."""
    parts, done = {"model": descent.model, "muon": descent.muon, "adam": descent.adam}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, descent.device, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["done"]
    take = recorded(descent) if descent.device.type == "cuda" else descent
    losses, start = [], time.perf_counter()
    for step, batch in zip(range(done, steps), batches(done)):
        descent.set_pace(step, steps)
        losses.append(take(batch))
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            unfinished = checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"done": step + 1}, unfinished)
            unfinished.replace(checkpoint)
            loss, seconds = torch.stack(losses).nanmean(), time.perf_counter() - start
            print(f"Step {step + 1} of {steps}: loss {loss:.4f}, {seconds:.0f} s", flush=True)
            losses.clear()
