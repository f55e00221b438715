"""Layers that our networks share.

Tensors are (batch, channels, rows, time) in channels-last memory, the layout that CPUs convolve fastest.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Matrix(nn.Module):
    """A layer whose weight is one matrix (outputs, inputs), which the Muon optimiser needs."""

    def __init__(self, outputs: int, inputs: int):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / inputs**0.5)


class TimeConv(Matrix):
    """A convolution along time, the same for every row."""

    def __init__(self, inputs: int, outputs: int, width: int = 1, *, stride: int = 1, dilation: int = 1):
        super().__init__(outputs, width * inputs)
        self.width = width
        self.stride = stride
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(len(self.weight), 1, self.width, -1).permute(0, 3, 1, 2)
        padding = self.dilation * (self.width // 2)
        return F.conv2d(x, kernel, stride=(1, self.stride), padding=(0, padding), dilation=(1, self.dilation))


def conv_block(inputs: int, outputs: int, width: int, *, stride: int = 1, dilation: int = 1) -> nn.Module:
    """Return a convolution along time, followed by batch normalisation and ReLU."""
    convolution = TimeConv(inputs, outputs, width, stride=stride, dilation=dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
