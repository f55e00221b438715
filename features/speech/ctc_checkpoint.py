"""Any Hugging Face CTC checkpoint as the recogniser: one that writes phones, or one that writes letters."""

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
from coverfuse.models.devices import inference_dtype, pick_device
from coverfuse.models.hub import fetch_beside
from coverfuse.models.training.ctc import best_path

_GRID = 50  # frames a second: wav2vec2's rate, onto which other models' frames are mapped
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
    """For ``training``, the model stays in float32, and may be a pretrained one with no vocabulary yet."""

    def __init__(self, checkpoint: Model, device: str, *, training: bool = False):
        transformers.logging.disable_progress_bar()
        self.checkpoint, folder = checkpoint, checkpoint.local_path()
        self.adapters: list[str] = []  # of a model that has one for each language, as MMS does
        try:
            self.extractor = AutoFeatureExtractor.from_pretrained(folder)
            model = AutoModelForCTC.from_pretrained(folder).eval()
            self.symbols, self.writes_phones = [""] * model.config.vocab_size, True
            if not training or (folder / "vocab.json").exists():
                # A phoneme tokenizer would otherwise start phonemizer, which only encoding needs.
                self.tokenizer = AutoTokenizer.from_pretrained(folder, do_phonemize=False)
                self._read_vocabulary()
                if getattr(model.config, "adapter_attn_dim", None) and self.tokenizer.target_lang:
                    self.adapters = list(dict.fromkeys([self.tokenizer.target_lang, *self.tokenizer.vocab]))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{folder} is not a Hugging Face CTC model: {first_line(error)}") from error
        self.device = pick_device(device)
        self.model = model.to(self.device, torch.float32 if training else inference_dtype(self.device))
        self.blank = int(model.config.pad_token_id)  # transformers' CTC loss takes padding for the blank

    def _read_vocabulary(self) -> None:
        tokenizer = self.tokenizer
        special = dict.fromkeys(tokenizer.all_special_tokens, "")
        special[getattr(tokenizer, "word_delimiter_token", None) or "|"] = " "
        tokens = tokenizer.convert_ids_to_tokens(list(range(len(self.symbols))))
        self.symbols = [special.get(token, token or "").replace("▁", " ") for token in tokens]
        self.writes_phones = "Phoneme" in type(tokenizer).__name__ or {"ə", "ʃ"} <= set(self.symbols)

    def _switch_to(self, language: str | None) -> None:
        """Load the language's adapter and alphabet; the model's first, for one that it lacks."""
        codes = [_ADAPTER_CODES.get(language or ""), _three_letters(language), self.adapters[0]]
        adapter = next(name for code in codes for name in self.adapters if code in (name, name.split("-")[0]))
        if adapter != self.tokenizer.target_lang:
            file = f"adapter.{adapter}.safetensors"
            if not fetch_beside(self.checkpoint.local_path(), self.checkpoint.name, file):
                raise InputError(f"the recogniser {self.checkpoint.name} lacks {file}, for the language {language!r}")
            self.model.load_adapter(adapter, use_safetensors=True)
            self.tokenizer.set_target_lang(adapter)
            self.symbols = [""] * self.model.config.vocab_size
            self._read_vocabulary()

    @torch.no_grad()
    def adopt_inventory(self) -> None:
        """Give the model an output for each of our phones and the blank, started from its nearest old one."""
        old, new = self.model.lm_head, torch.nn.Linear(self.model.lm_head.in_features, len(PHONES) + 1).to(self.device)
        folded = [to_ipa(from_ipa(symbol.lower())) for symbol in self.symbols]
        sources = {number: folded.index(phone) for number, phone in enumerate(PHONES) if phone in folded}
        new.bias.fill_(-2)
        for number, source in (sources | {len(PHONES): self.blank}).items():
            new.weight[number], new.bias[number] = old.weight[source], old.bias[source]
        self.model.lm_head, self.symbols, self.blank, self.writes_phones = new, [*PHONES, ""], len(PHONES), True
        self.adapters = []
        self.model.config.update({"vocab_size": len(self.symbols), "pad_token_id": self.blank})

    def save(self, folder: Path) -> None:
        """Write a model that has our inventory as a Hugging Face checkpoint."""
        vocabulary = folder / "vocab.json"
        vocabulary.write_text(json.dumps({symbol or "<pad>": number for number, symbol in enumerate(self.symbols)}))
        tokenizer = Wav2Vec2PhonemeCTCTokenizer(str(vocabulary), do_phonemize=False)
        for part in (self.model, self.extractor, tokenizer):
            part.save_pretrained(folder)

    def recognise(self, samples: np.ndarray, singing: np.ndarray | None, language: str | None) -> Arrays:
        """Phones and their times. ``singing`` is where it starts and stops, by the phone head."""
        if self.adapters:
            self._switch_to(language)
        logits = [self._logits(window) for window in frames.cut_windows(samples)]
        symbols, starts = best_path(frames.stitch(logits, _GRID, blank=self.blank), self.blank)
        times = starts / _GRID
        if singing is not None:
            sung = singing.searchsorted(times, "right") % 2 == 1
            symbols, times = symbols[sung], times[sung]
        written = [self.symbols[symbol] for symbol in symbols]
        phones = from_ipa(" ".join(written)) if self.writes_phones else pronounce("".join(written), language)
        places = np.linspace(0, len(times) - 1, len(phones)).round().astype(int)
        return {"numbers": to_numbers(phones), "times": times[places].astype(np.float32)}

    def forward(self, samples: np.ndarray) -> torch.Tensor:
        """The logits of at least a second of audio. Some models read samples, and some a spectrogram."""
        inputs = self.extractor(samples, sampling_rate=RATE, return_tensors="pt")[self.model.main_input_name]
        return self.model(inputs.to(self.device, self.model.dtype)).logits[0].float()

    @torch.no_grad()
    def _logits(self, window: np.ndarray) -> np.ndarray:
        window = np.pad(window, (0, max(0, RATE - len(window))))
        logits = self.forward(window).cpu().numpy()
        return logits[np.linspace(0, len(logits) - 1, round(len(window) / RATE * _GRID)).round().astype(int)]


def _three_letters(language: str | None) -> str | None:
    try:
        return langcodes.Language.get(language).to_alpha3() if language else None
    except (LookupError, ValueError):
        return None
