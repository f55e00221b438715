"""Layers that the chroma encoder and the phone head share.

Tensors are (batch, channels, rows, time) in channels-last memory, the layout that CPUs convolve fastest.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class TimeConv(nn.Module):
    """A convolution along time, the same for every row. Its weight is a matrix, as Muon needs."""

    def __init__(self, inputs: int, outputs: int, width: int = 1, *, stride: int = 1, dilation: int = 1):
        super().__init__()
        self.width, self.stride, self.dilation = width, stride, dilation
        self.weight = nn.Parameter(torch.randn(outputs, width * inputs) / (width * inputs) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(len(self.weight), 1, self.width, -1).permute(0, 3, 1, 2)
        padding = self.dilation * (self.width // 2)
        return F.conv2d(x, kernel, None, (1, self.stride), (0, padding), (1, self.dilation))


def conv_block(inputs: int, outputs: int, width: int, *, stride: int = 1, dilation: int = 1) -> nn.Module:
    """Convolution, batch normalisation and ReLU."""
    convolution = TimeConv(inputs, outputs, width, stride=stride, dilation=dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
