"""X-Cover (Du et al. 2024): a ResNet on the CQT beside a prompted, frozen Whisper, for 20 s chunks."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.models.whisper.network import Whisper, decoder_block, keys_values, normalise

_BRANCH_WIDTH = 512
_PREFIX_TOKENS = 16  # learned, before the input of each of the decoder's layers
_SUFFIX_TOKENS = 8  # learned, after the start tokens; the decoder's states at these make the embedding
_STAGES = ((3, 1), (4, 2), (6, 2), (3, 1))  # of the ResNet: the number of blocks, and the first one's stride


@dataclass(frozen=True)
class Design:
    """The network's branches and sizes, which a model's card records."""

    branches: str = "both"  # or "cqt", or "whisper"
    width: int = 64  # 64 makes a ResNet-50
    downsample: int = 20  # CQT frames averaged into one


class InstanceBatchNorm(nn.Module):
    """IBN (Pan et al. 2018): instance normalisation on half the channels removes timbre and loudness."""

    def __init__(self, channels: int):
        super().__init__()
        self.split = channels // 2
        self.instance = nn.InstanceNorm2d(self.split, affine=True)
        self.batch = nn.BatchNorm2d(channels - self.split)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.instance(x[:, : self.split]), self.batch(x[:, self.split :])], 1)


class Bottleneck(nn.Module):
    """The residual block of a ResNet-50. It has ``4 * width`` outputs."""

    def __init__(self, inputs: int, width: int, stride: int, *, ibn: bool):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, width, 1, bias=False),
            InstanceBatchNorm(width) if ibn else nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, stride, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, 4 * width, 1, bias=False),
            _zeroed_norm(4 * width),
        )
        changes_shape = stride != 1 or inputs != 4 * width
        shortcut = [nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)]
        self.shortcut = nn.Sequential(*shortcut) if changes_shape else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


class NonLocal(nn.Module):
    """Self-attention over every time and pitch (Wang et al. 2018)."""

    def __init__(self, channels: int):
        super().__init__()
        self.inward = nn.Conv2d(channels, 3 * (channels // 2), 1)
        self.outward = nn.Sequential(nn.Conv2d(channels // 2, channels, 1), _zeroed_norm(channels))

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.inward(x).flatten(2).mT.chunk(3, 2)
        attention = (queries @ keys.mT * keys.shape[2] ** -0.5).softmax(2)
        mixed = attention @ values
        return x + self.outward(mixed.mT.unflatten(2, x.shape[2:]))


def _zeroed_norm(channels: int) -> nn.Module:
    """Return a batch normalisation whose scale starts at zero, so that its residual block starts as the identity."""
    norm = nn.BatchNorm2d(channels)
    nn.init.zeros_(norm.weight)
    return norm


class CqtBranch(nn.Module):
    """A ResNet that maps a CQT (batch, bins, frames) to (batch, 512)."""

    def __init__(self, width: int):
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(1, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        inputs = width
        for stage, (blocks, stride) in enumerate(_STAGES):
            stage_width = width * 2**stage
            for block in range(blocks):
                layers.append(Bottleneck(inputs, stage_width, stride if block == 0 else 1, ibn=stage < 3))
                inputs = 4 * stage_width
            if stage in (1, 2):
                layers.append(NonLocal(inputs))
        self.layers = nn.Sequential(*layers)
        self.project = nn.Linear(inputs, _BRANCH_WIDTH)
        self.power = nn.Parameter(torch.tensor(3.0))

    def forward(self, cqt: Tensor) -> Tensor:
        maps = self.layers(cqt[:, None]).float().clamp(min=1e-6)
        pooled = maps.pow(self.power).mean((2, 3)).pow(1 / self.power)  # the generalised mean (GeM)
        return self.project(pooled)


class WhisperBranch(nn.Module):
    """Maps the encoder's states to (batch, 512), by one pass of the frozen decoder with learned prompts."""

    def __init__(self, whisper: Whisper):
        super().__init__()
        self.whisper = whisper  # not a submodule, so never saved or trained
        width = whisper.dims.n_text_state
        self.prefixes = nn.Parameter(0.02 * torch.randn(whisper.dims.n_text_layer, _PREFIX_TOKENS, width))
        self.suffix = nn.Parameter(0.02 * torch.randn(_SUFFIX_TOKENS, width))
        self.project = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, _BRANCH_WIDTH))

    def forward(self, states: Tensor) -> Tensor:
        decoder = self.whisper.decoder
        batch = len(states)
        start = decoder.token_embedding.weight[self.whisper.start_tokens("en")]
        x = torch.cat([start, self.suffix.to(start.dtype)])
        tokens = len(x)
        x = (x + decoder.positional_embedding[:tokens]).expand(batch, -1, -1)
        # A token attends to the whole prefix, to the tokens before it, and to itself.
        mask = torch.ones(tokens, _PREFIX_TOKENS + tokens, dtype=torch.bool, device=x.device).tril(_PREFIX_TOKENS)
        suffix_states = []
        for block, prefix in zip(decoder.blocks, self.prefixes, strict=True):
            context = torch.cat([prefix.to(x.dtype).expand(batch, -1, -1), x], 1)
            past = keys_values(block.attn, normalise(block.attn_ln, context))
            x = decoder_block(block, x, past, states, mask)
            suffix_states.append(x[:, -_SUFFIX_TOKENS:])
        later_layers = torch.stack(suffix_states[len(suffix_states) // 2 :])
        return self.project(later_layers.float().mean((0, 2)))


class XCover(nn.Module):
    """Maps a chunk's CQT and Whisper states, whichever the design uses, to a unit embedding."""

    def __init__(self, design: Design, whisper: Whisper | None):
        super().__init__()
        self.design = design
        self.cqt = CqtBranch(design.width) if design.branches != "whisper" else None
        self.lyrics = WhisperBranch(whisper) if whisper is not None else None
        width = _BRANCH_WIDTH * sum(branch is not None for branch in (self.cqt, self.lyrics))
        self.norm = nn.BatchNorm1d(width)
        self.reduce = nn.Linear(width, width // 2, bias=False)

    def joined(self, cqt: Tensor | None, states: Tensor | None) -> Tensor:
        """Return the branches' outputs side by side, before the final reduction."""
        outputs = []
        if self.cqt is not None:
            outputs.append(self.cqt(cqt).float())
        if self.lyrics is not None:
            outputs.append(self.lyrics(states).float())
        return self.norm(torch.cat(outputs, 1))

    def forward(self, cqt: Tensor | None, states: Tensor | None) -> Tensor:
        embedding = self.reduce(self.joined(cqt, states))
        return F.normalize(embedding.float(), dim=1)
