"""Keller Jordan's optimiser, which steps along the orthogonalised momentum, and needs far fewer steps than Adam."""

import torch
from torch import Tensor

_DECAY, _MOMENTUM = 0.015, 0.95


class Muon(torch.optim.Optimizer):
    """PyTorch's own takes only matrices, one at a time. This takes the layers of each shape together."""

    def __init__(self, weights: list[Tensor]) -> None:
        shapes = dict.fromkeys(weight.shape for weight in weights)
        groups = [{"params": [each for each in weights if each.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": 0})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            weights = torch.stack(group["params"])
            gradients = torch.stack([weight.grad for weight in group["params"]]).flatten(2)
            momentum = self.state[group["params"][0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.mul_(_MOMENTUM).add_(gradients)
            moves = _orthogonalised(gradients + _MOMENTUM * momentum).reshape(weights.shape)
            for weight, moved in zip(group["params"], weights - group["lr"] * (moves + _DECAY * weights)):
                weight.copy_(moved)


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):  # Newton-Schulz steps, with Jordan's coefficients.
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445)
    return matrices
