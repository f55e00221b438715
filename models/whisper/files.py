"""Reads Whisper's weights from a Hugging Face folder or from an openai-whisper ``.pt`` file."""

import json
import pickle
import re
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load_file
from whisper.model import AudioEncoder, ModelDimensions, TextDecoder

from coverfuse.errors import InputError, first_line
from coverfuse.models.hub import weight_files

# Hugging Face's names for the weights, and openai-whisper's.
RENAMES = (
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    (r"self_attn_layer_norm", "attn_ln"),
    (r"encoder_attn_layer_norm", "cross_attn_ln"),
    (r"final_layer_norm", "mlp_ln"),
    (r"self_attn", "attn"),
    (r"encoder_attn", "cross_attn"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"out_proj", "out"),
    (r"fc1", "mlp.0"),
    (r"fc2", "mlp.2"),
    (r"embed_tokens", "token_embedding"),
    (r"embed_positions\.weight", "positional_embedding"),
    (r"encoder\.layer_norm", "encoder.ln_post"),
    (r"decoder\.layer_norm", "decoder.ln"),
)


def read_whisper(path: Path) -> tuple[ModelDimensions, torch.nn.ModuleDict]:
    """Read a folder or file. Returns its dimensions, and its encoder and decoder in openai-whisper's classes."""
    try:
        dims, weights = _read_folder(path) if path.is_dir() else _read_checkpoint(path)
        with torch.device("meta"):  # skips a random initialisation that takes longer than the reading
            encoder = AudioEncoder(
                dims.n_mels, dims.n_audio_ctx, dims.n_audio_state, dims.n_audio_head, dims.n_audio_layer
            )
            decoder = TextDecoder(dims.n_vocab, dims.n_text_ctx, dims.n_text_state, dims.n_text_head, dims.n_text_layer)
        del decoder.mask  # it is not among the saved weights, and our forward pass does not use it
        network = torch.nn.ModuleDict({"encoder": encoder, "decoder": decoder})
        network.load_state_dict({name: weights[name] for name in network.state_dict()}, assign=True)
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, EOFError, SafetensorError) as error:
        raise InputError(f"{path} is not a Whisper model: {first_line(error)}") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is not a Whisper model: it holds more than plain weights") from error
    return dims, network.requires_grad_(False)


def _read_checkpoint(path: Path) -> tuple[ModelDimensions, dict[str, torch.Tensor]]:
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    return ModelDimensions(**checkpoint["dims"]), checkpoint["model_state_dict"]


def _read_folder(folder: Path) -> tuple[ModelDimensions, dict[str, torch.Tensor]]:
    config = json.loads((folder / "config.json").read_bytes())
    dims = ModelDimensions(
        n_mels=config["num_mel_bins"],
        n_audio_ctx=config["max_source_positions"],
        n_audio_state=config["d_model"],
        n_audio_head=config["encoder_attention_heads"],
        n_audio_layer=config["encoder_layers"],
        n_vocab=config["vocab_size"],
        n_text_ctx=config["max_target_positions"],
        n_text_state=config["d_model"],
        n_text_head=config["decoder_attention_heads"],
        n_text_layer=config["decoder_layers"],
    )
    weights = {}
    for file in weight_files(folder):
        for name, weight in _read_weights(file).items():
            weights[_openai_name(name)] = weight
    return dims, weights


def _read_weights(file: Path) -> dict[str, torch.Tensor]:
    if file.suffix == ".safetensors":
        return load_file(file)
    return torch.load(file, map_location="cpu", weights_only=True)


def _openai_name(name: str) -> str:
    """Translate a weight's name from Hugging Face's to openai-whisper's."""
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def fingerprint(path: Path) -> str:
    """Hash the encoder's matrices in float16, which is how OpenAI published them."""
    _, network = read_whisper(path)
    hasher = xxhash.xxh3_64()
    for weight in network["encoder"].parameters():
        if weight.ndim > 1:
            hasher.update(weight.half().numpy().tobytes())
    return hasher.hexdigest()
