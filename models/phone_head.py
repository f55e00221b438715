"""A small CTC head that reads phones, singing and talk off a frozen Whisper encoder."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.models.folders import load_weights, read_card
from coverfuse.models.layers import TimeConv, conv_block

SINGING, TALK = -2, -1  # the last two logits, which are outside CTC's softmax


@dataclass(frozen=True)
class Design:
    """A model's card records it."""

    hop: int = 200  # of the spectrogram, in samples. Whisper's own is 160, but singing is slower than speech.
    pool: int = 1  # how many of the encoder's positions make a frame
    dilations: tuple[int, ...] = (1, 2, 1, 4, 1)

    @property
    def frame_rate(self) -> int:
        return 8000 // (self.hop * self.pool)


_FORMAT_1 = Design(160, 2, (1, 1, 2, 1))


class PhoneHead(nn.Module):
    """Whisper's taps (batch, time, width) to logits (batch, time, phones + 3): phones, blank, singing and talk."""

    def __init__(self, width: int, phones: int, design: Design, hidden: int = 256):
        super().__init__()
        self.design = design
        self.enter = nn.Sequential(nn.BatchNorm2d(width, affine=False), conv_block(width, hidden, 1))
        self.blocks = nn.ModuleList(conv_block(hidden, hidden, 5, dilation=step) for step in design.dilations)
        self.dropout = nn.Dropout(0.15)
        self.leave = TimeConv(hidden, phones + 3)
        self.bias = nn.Parameter(torch.zeros(phones + 3))

    def forward(self, taps: Tensor) -> Tensor:
        x = self.enter(taps[:, None].permute(0, 3, 1, 2))
        for block in self.blocks:
            x = x + block(self.dropout(x))
        return self.leave(self.dropout(x)).permute(0, 2, 3, 1)[:, 0].float() + self.bias


def load_head(folder: Path, width: int, phones: int) -> PhoneHead:
    saved = read_card(folder).get("design")
    head = PhoneHead(width, phones, Design(**saved) if saved else _FORMAT_1)
    load_weights(head, folder, None if saved else _with_no_talk)
    return head


def _with_no_talk(name: str, weight: Tensor) -> Tensor:
    """A head of format 1 had no logit for talk. It gets one that always says no."""
    if name == "bias":
        return F.pad(weight, (0, 1), value=-10)
    return F.pad(weight, (0, 0, 0, 1)) if name == "leave.weight" else weight
