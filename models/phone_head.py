"""A small CTC head that reads phones, and whether anyone is singing, off a frozen Whisper encoder."""

import torch
from torch import Tensor, nn

from coverfuse.models.layers import TimeConv, conv_block

FRAME_RATE = 25


class PhoneHead(nn.Module):
    """Whisper's taps (batch, time, width) to logits (batch, time, phones + 2).

    After the phones come CTC's blank and, outside the softmax, the logit of singing.
    """

    def __init__(self, width: int, phones: int, hidden: int = 256):
        super().__init__()
        self.enter = nn.Sequential(nn.BatchNorm2d(width, affine=False), conv_block(width, hidden, 1))
        self.blocks = nn.ModuleList(conv_block(hidden, hidden, 5, dilation=step) for step in (1, 1, 2, 1))
        self.dropout = nn.Dropout(0.15)
        self.leave = TimeConv(hidden, phones + 2)
        self.bias = nn.Parameter(torch.zeros(phones + 2))

    def forward(self, taps: Tensor) -> Tensor:
        x = self.enter(taps[:, None].permute(0, 3, 1, 2))
        for block in self.blocks:
            x = x + block(self.dropout(x))
        return self.leave(self.dropout(x)).permute(0, 2, 3, 1)[:, 0].float() + self.bias
