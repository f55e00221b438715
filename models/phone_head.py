"""A small CTC head that recognises phones, singing and talk from the hidden states of a frozen Whisper encoder."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from coverfuse.migrations.weights import upgrade_phone_head
from coverfuse.models.folders import load_weights, read_card
from coverfuse.models.layers import TimeConv, conv_block

SINGING, TALK = -2, -1  # the columns of the last two logits, which are outside CTC's softmax


@dataclass(frozen=True)
class Design:
    """The head's frame rate and layers, which a model's card records."""

    hop: int = 200  # of the spectrogram, in samples. Whisper's is 160, but singing is slower than speech.
    pool: int = 1  # how many of the encoder's positions make a frame
    dilations: tuple[int, ...] = (1, 2, 1, 4, 1)  # one for each residual block

    @property
    def frame_rate(self) -> int:
        """Frames a second. The audio is at 16 kHz, and Whisper's encoder has a position for every two hops."""
        return 8000 // (self.hop * self.pool)


class PhoneHead(nn.Module):
    """Maps Whisper's taps (batch, time, width) to logits (batch, time, phones + 3): phones, blank, singing and talk.

    The taps are the outputs of three late layers of the encoder, side by side.
    """

    def __init__(self, width: int, phones: int, design: Design, hidden: int = 256):
        super().__init__()
        self.design = design
        self.enter = nn.Sequential(nn.BatchNorm2d(width, affine=False), conv_block(width, hidden, 1))
        self.blocks = nn.ModuleList(conv_block(hidden, hidden, 5, dilation=dilation) for dilation in design.dilations)
        self.dropout = nn.Dropout(0.15)
        self.leave = TimeConv(hidden, phones + 3)
        self.bias = nn.Parameter(torch.zeros(phones + 3))

    def forward(self, taps: Tensor) -> Tensor:
        x = self.enter(taps[:, None].permute(0, 3, 1, 2))  # (batch, channels, 1, time)
        for block in self.blocks:
            x = x + block(self.dropout(x))
        logits = self.leave(self.dropout(x)).permute(0, 2, 3, 1)[:, 0]
        return logits.float() + self.bias


def load_head(folder: Path, width: int, phones: int) -> PhoneHead:
    """Load the head that is saved in ``folder``, on the CPU."""
    design, convert_weight = upgrade_phone_head(read_card(folder))
    head = PhoneHead(width, phones, Design(**design))
    load_weights(head, folder, convert_weight)
    return head
