"""Finds a model's files on this machine, and downloads them from Hugging Face if need be."""

import functools
import json
from pathlib import Path

from coverfuse.errors import InputError, first_line
from coverfuse.models.folders import user_path

BUNDLED = Path(__file__).parent / "bundled"
WHISPER = "openai/whisper-base"
SENTENCE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CROSS_ENCODER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "sentencepiece.bpe.model")
_SENTENCE_FILES = ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
# For each default model: the commit that was tested, and the files that it needs besides its weights.
_PINNED = {
    WHISPER: ("e37978b90ca9030d5170a5c07aadb050351a65bb", ()),
    SENTENCE_MODEL: ("e8f8c211226b894fcb81acc59f3b34ba3efd5f42", (*_TOKENIZER, *_SENTENCE_FILES)),
    CROSS_ENCODER: ("1427fd652930e4ba29e8149678df786c240d8825", _TOKENIZER),
}
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_SETTINGS = (
    "config.json",
    "preprocessor_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "[0-9]_*/config.json",
    *_VOCABULARIES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
# In order of preference. Variants such as model.fp32-00001-of-00002.safetensors match none.
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")


def locate(name: str) -> Path:
    """Return the file or folder called ``name``, or else the Hugging Face model ``owner/model[@revision]``.

    A model is downloaded once, and stays at that revision.
    """
    path = user_path(name)
    if not path.exists():
        return _download(name)
    if (path / "config.json").exists():
        missing = _missing_part(path)
        if missing:
            raise InputError(f"the model in {path} is incomplete: it lacks {missing}")
    return path


def portable_name(name: str | Path) -> str:
    """Return a name that finds the same model from any folder."""
    path = user_path(name)
    return str(path.resolve()) if path.exists() else str(name)


def fetch_beside(folder: Path, name: str, file: str) -> bool:
    """Download one more file of the model ``name``, which is in ``folder``. Returns whether the file is there now."""
    if not (folder / file).exists() and not user_path(name).exists():
        from huggingface_hub import snapshot_download

        repository = name.partition("@")[0]
        try:
            snapshot_download(repository, revision=folder.name, allow_patterns=[file])
        except Exception as error:  # as in _download
            raise InputError(f"{file} of the model {name!r} cannot be downloaded ({first_line(error)})") from error
    return (folder / file).exists()


def weight_files(path: Path) -> list[Path]:
    """List the files that hold a model's weights: safetensors where there are any."""
    if path.is_file():
        return [path]
    for pattern in _WEIGHTS:
        files = sorted(path.glob(pattern))
        if files:
            return files
    return []


def settings_files(path: Path) -> list[Path]:
    """List the configuration and tokenizer files that decide what a model computes."""
    if not (path / "config.json").exists():
        return []
    if _config(path).get("model_type") == "whisper":  # its tokenizer and spectrogram come from openai-whisper
        return [path / "config.json"]
    return sorted(file for pattern in _SETTINGS for file in path.glob(pattern))


def _config(folder: Path) -> dict:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / 'config.json'} is damaged ({first_line(error)})") from error


def _missing_part(folder: Path, needed: tuple[str, ...] = ()) -> str | None:
    """Name the first thing that a Hugging Face folder lacks, or return None if it is complete."""
    for name in ("config.json", *needed):
        if not (folder / name).exists():
            return name
    if not _has_all_weights(folder):
        return "its PyTorch weights"
    config = _config(folder)
    is_audio_model = (folder / "preprocessor_config.json").exists() or config.get("model_type") == "whisper"
    is_text_model = "vocab_size" in config and not is_audio_model
    has_tokenizer = any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)
    if is_text_model and not has_tokenizer:  # it would load all the same, and know no word
        return "its tokenizer"
    return None


def _has_all_weights(folder: Path) -> bool:
    """Return whether there is a file of weights or, for names such as model-00001-of-00003, every shard."""
    files = weight_files(folder)
    if not files:
        return False
    shard_count = files[0].stem.partition("-of-")[2]
    return not shard_count or len(files) == int(shard_count)


@functools.cache
def _download(name: str) -> Path:
    """Return the folder of a Hugging Face model. The hub is asked only if the cache has no complete copy."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    repository, _, named_revision = name.partition("@")
    revision, needed = (named_revision, ()) if named_revision else _PINNED.get(repository, (None, ()))
    try:
        cached_config = try_to_load_from_cache(repository, "config.json", revision=revision)
        if isinstance(cached_config, str):
            folder = Path(cached_config).parent
            if not _missing_part(folder, needed):
                return folder
            revision = folder.name  # a snapshot's folder is named after its commit
        # Weights come last, so a download that was cut short never passes for a whole one.
        small_files = [*_SETTINGS, "*.index.json", "config_sentence_transformers.json"]
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=small_files))
        for pattern in _WEIGHTS:
            snapshot_download(repository, revision=folder.name, allow_patterns=[pattern, f"[0-9]_*/{pattern}"])
            if weight_files(folder):
                break
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise InputError(
            f"model {name!r} is not a local path and cannot be downloaded ({first_line(error)}). Fetch it "
            f"elsewhere with `hf download {repository} --local-dir DIR` and give DIR in place of the name"
        ) from error
    missing = _missing_part(folder, needed)
    if missing:
        raise InputError(f"model {name!r} is incomplete: it lacks {missing}")
    return folder
