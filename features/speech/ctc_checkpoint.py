"""Runs any Hugging Face CTC checkpoint as the recogniser of phones, whether it writes phones or letters."""

import json
from pathlib import Path

import langcodes
import numpy as np
import torch
import transformers
from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer, Wav2Vec2PhonemeCTCTokenizer

from coverfuse.errors import InputError, first_line
from coverfuse.features.arrays import Arrays
from coverfuse.features.decoding import RATE
from coverfuse.features.resources import Model
from coverfuse.features.speech import frames
from coverfuse.features.text.g2p import pronounce
from coverfuse.features.text.inventory import PHONES, from_ipa, to_ipa, to_numbers
from coverfuse.models.devices import exclusive, inference_dtype, pick_device
from coverfuse.models.hub import fetch_beside
from coverfuse.models.training.ctc import best_path

_FRAME_RATE = 50  # frames a second: wav2vec2's rate, onto which other models' frames are mapped
# MMS names these languages' adapters after one variety, not by the usual three-letter code.
_ADAPTER_CODES = {
    "zh": "cmn",
    "no": "nob",
    "ms": "zlm",
    "sw": "swh",
    "ne": "npi",
    "or": "ory",
    "az": "azj",
    "uz": "uzb",
}


class CtcRecogniser:
    """A CTC checkpoint, for one thread at a time.

    For ``training``, the model stays in float32, and may be a pretrained one with no vocabulary yet.
    """

    def __init__(self, checkpoint: Model, device: str, *, training: bool = False):
        transformers.logging.disable_progress_bar()
        self.checkpoint = checkpoint
        folder = checkpoint.local_path()
        self.adapters: list[str] = []  # of a model that has one for each language, as MMS does
        try:
            self.extractor = AutoFeatureExtractor.from_pretrained(folder)
            model = AutoModelForCTC.from_pretrained(folder).eval()
            self.symbols = [""] * model.config.vocab_size
            self.writes_phones = True
            if not training or (folder / "vocab.json").exists():
                # A phoneme tokenizer would otherwise start phonemizer, which only encoding needs.
                self.tokenizer = AutoTokenizer.from_pretrained(folder, do_phonemize=False)
                self._read_vocabulary()
                if getattr(model.config, "adapter_attn_dim", None) and self.tokenizer.target_lang:
                    self.adapters = list(dict.fromkeys([self.tokenizer.target_lang, *self.tokenizer.vocab]))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{folder} is not a Hugging Face CTC model: {first_line(error)}") from error
        self.device = pick_device(device)
        dtype = torch.float32 if training else inference_dtype(self.device)
        with exclusive(self.device):
            self.model = model.to(self.device, dtype)
        self.blank = int(model.config.pad_token_id)  # transformers' CTC loss takes padding for the blank

    def _read_vocabulary(self) -> None:
        """Set ``symbols`` to the text of each of the model's outputs, and tell whether those are phones."""
        tokenizer = self.tokenizer
        special = dict.fromkeys(tokenizer.all_special_tokens, "")
        special[getattr(tokenizer, "word_delimiter_token", None) or "|"] = " "
        tokens = tokenizer.convert_ids_to_tokens(list(range(len(self.symbols))))
        self.symbols = [special.get(token, token or "").replace("▁", " ") for token in tokens]
        self.writes_phones = "Phoneme" in type(tokenizer).__name__ or {"ə", "ʃ"} <= set(self.symbols)

    def _switch_to(self, language: str | None) -> None:
        """Load the adapter and alphabet of a language, or the model's first ones if it lacks that language."""
        codes = [_ADAPTER_CODES.get(language or ""), _three_letters(language), self.adapters[0]]
        adapter = next(name for code in codes for name in self.adapters if code in (name, name.split("-")[0]))
        if adapter == self.tokenizer.target_lang:
            return
        file = f"adapter.{adapter}.safetensors"
        if not fetch_beside(self.checkpoint.local_path(), self.checkpoint.name, file):
            raise InputError(f"the recogniser {self.checkpoint.name} lacks {file}, for the language {language!r}")
        with exclusive(self.device):
            self.model.load_adapter(adapter, use_safetensors=True)
        self.tokenizer.set_target_lang(adapter)
        self.symbols = [""] * self.model.config.vocab_size
        self._read_vocabulary()

    @torch.no_grad()
    def adopt_inventory(self) -> None:
        """Replace the output layer with one for our phones and the blank, each started from its old output, if any."""
        old_layer = self.model.lm_head
        new_layer = torch.nn.Linear(old_layer.in_features, len(PHONES) + 1).to(self.device)
        new_layer.bias.fill_(-2)
        old_phones = [to_ipa(from_ipa(symbol.lower())) for symbol in self.symbols]
        old_outputs = {number: old_phones.index(phone) for number, phone in enumerate(PHONES) if phone in old_phones}
        old_outputs[len(PHONES)] = self.blank
        for new_output, old_output in old_outputs.items():
            new_layer.weight[new_output] = old_layer.weight[old_output]
            new_layer.bias[new_output] = old_layer.bias[old_output]
        self.model.lm_head = new_layer
        self.symbols = [*PHONES, ""]
        self.blank = len(PHONES)
        self.writes_phones = True
        self.adapters = []
        self.model.config.update({"vocab_size": len(self.symbols), "pad_token_id": self.blank})

    def save(self, folder: Path) -> None:
        """Write a model that has our inventory as a Hugging Face checkpoint."""
        vocabulary = {symbol or "<pad>": number for number, symbol in enumerate(self.symbols)}
        vocabulary_file = folder / "vocab.json"
        vocabulary_file.write_text(json.dumps(vocabulary), encoding="utf-8")
        # Otherwise the names of some weights would depend on the release of transformers.
        self.model.save_pretrained(folder, save_original_format=False)
        self.extractor.save_pretrained(folder)
        Wav2Vec2PhonemeCTCTokenizer(str(vocabulary_file), do_phonemize=False).save_pretrained(folder)

    def recognise(self, samples: np.ndarray, singing: np.ndarray | None, language: str | None) -> Arrays:
        """Return the ``numbers`` of a recording's phones, and their ``times`` in seconds.

        ``singing`` holds the times at which singing starts and stops, by the phone head. Phones outside it are dropped.
        """
        if self.adapters:
            self._switch_to(language)
        window_logits = [self._window_logits(window) for window in frames.cut_windows(samples)]
        logits = frames.stitch(window_logits, _FRAME_RATE, blank=self.blank)
        outputs, starts = best_path(logits, self.blank)
        times = starts / _FRAME_RATE
        if singing is not None:
            is_sung = singing.searchsorted(times, "right") % 2 == 1
            outputs, times = outputs[is_sung], times[is_sung]
        symbols = [self.symbols[output] for output in outputs]
        phones = from_ipa(" ".join(symbols)) if self.writes_phones else pronounce("".join(symbols), language)
        return {"numbers": to_numbers(phones), "times": _resample(times, len(phones)).astype(np.float32)}

    def forward(self, samples: np.ndarray) -> torch.Tensor:
        """Return the logits (frames, outputs) of at least a second of audio, on the model's device."""
        extracted = self.extractor(samples, sampling_rate=RATE, return_tensors="pt")
        inputs = extracted[self.model.main_input_name]  # samples for some models, and a spectrogram for others
        return self.model(inputs.to(self.device, self.model.dtype)).logits[0].float()

    @torch.no_grad()
    def _window_logits(self, window: np.ndarray) -> np.ndarray:
        """Return the logits of a window of any length, at ``_FRAME_RATE``."""
        window = np.pad(window, (0, max(0, RATE - len(window))))
        with exclusive(self.device):
            logits = self.forward(window).cpu().numpy()
        return _resample(logits, frames.frames_in(window, _FRAME_RATE))


def _resample(rows: np.ndarray, count: int) -> np.ndarray:
    """Stretch an array to ``count`` rows, by taking the nearest row for each."""
    return rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]


def _three_letters(language: str | None) -> str | None:
    """Return a language's ISO 639-3 code, or None if it is not known."""
    try:
        return langcodes.Language.get(language).to_alpha3() if language else None
    except (LookupError, ValueError):
        return None
