"""PyTorch's form of `tilerestore.kernels.layers`."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Layer(nn.Module):
    """A convolution with no bias, so that its result scales with its input."""

    kind = torch.float32

    def __init__(self, inputs: int, outputs: int, size: int = 3, scale: float = 0.8, leans: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(scale * nn.init.kaiming_normal_(torch.empty(outputs, inputs, size, size)))
        # How the weights change with the guide's tolerance. A run folds it in, so it costs nothing there.
        self.lean = nn.Parameter(torch.zeros(outputs, inputs, 1, 1)) if leans else None

    def forward(self, values: Tensor, doubt: Tensor | float = 0) -> Tensor:
        weight = self.weight if self.lean is None else self.weight * (1 + doubt * self.lean)
        values, weight = (each.to(self.kind).contiguous(memory_format=torch.channels_last) for each in (values, weight))
        return functional.conv2d(values, weight, padding=weight.shape[-1] // 2)


def halved(values: Tensor) -> Tensor:
    return functional.avg_pool2d(values, 2)


def doubled(values: Tensor) -> Tensor:
    return functional.interpolate(values, scale_factor=2)
