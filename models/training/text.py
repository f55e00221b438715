"""Training of the text models on sentence-transformers' trainers, keeping the epoch that validates best."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.base.modules import InputModule
from sentence_transformers.cross_encoder import CrossEncoderTrainer, CrossEncoderTrainingArguments
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
from sentence_transformers.sentence_transformer.losses import BatchHardTripletLoss, BatchHardTripletLossDistanceFunction

from coverfuse.models.devices import has_bfloat16
from coverfuse.models.training.metric_learning import WorkSampler

_MARGIN, _PATIENCE = 0.3, 5
Validate = Callable[[], float]
log = logging.getLogger(__name__)


def train_titles(model: Any, texts: Sequence[str], works: np.ndarray, validate: Validate, epochs: int) -> list[float]:
    """Triplet loss with the hardest cover and stranger of each batch of 4 works of 4 items."""
    _freeze_vocabulary(model)
    return _train_triplets(
        model, texts, works, _BestEpoch(model, validate), 4, num_train_epochs=epochs, learning_rate=3e-5
    )


def train_head(
    head: torch.nn.Module, vectors: np.ndarray, works: np.ndarray, validate: Validate, epochs: int
) -> list[float]:
    """The same loss, for a head on sentence vectors that were computed once."""
    model = SentenceTransformer(modules=[_HeadOnVectors(head, vectors)], device="cpu")
    numbers = [str(number) for number in range(len(vectors))]
    return _train_triplets(
        model, numbers, works, _BestEpoch(model, validate), 16, num_train_epochs=epochs, learning_rate=1e-3
    )


def train_pairs(
    model: Any, first: Sequence[str], second: Sequence[str], labels: np.ndarray, validate: Validate, epochs: int
) -> list[float]:
    _freeze_vocabulary(model)
    data = Dataset.from_dict({"first": list(first), "second": list(second), "label": labels.astype(np.float32)})
    kind, best = (CrossEncoderTrainer, CrossEncoderTrainingArguments), _BestEpoch(model, validate)
    options = {"num_train_epochs": epochs, "learning_rate": 3e-5, "per_device_train_batch_size": 16}
    return _run(kind, model, data, BinaryCrossEntropyLoss(model), best, **options)


def _train_triplets(
    model: Any, texts: Sequence[str], works: np.ndarray, best: "_BestEpoch", works_per_batch: int, **options: Any
) -> list[float]:
    labels = np.unique(works, return_inverse=True)[1]
    batches = _Batches(WorkSampler(labels, works_per_batch=works_per_batch, tracks_per_work=4), len(labels))
    loss = BatchHardTripletLoss(model, BatchHardTripletLossDistanceFunction.cosine_distance, _MARGIN)
    data = Dataset.from_dict({"text": list(texts), "label": labels})
    kind = (SentenceTransformerTrainer, SentenceTransformerTrainingArguments)
    return _run(kind, model, data, loss, best, batch_sampler=lambda *_, **__: batches, **options)


def _run(
    kind: tuple[Any, Any], model: Any, data: Dataset, loss: Any, best: "_BestEpoch", **options: Any
) -> list[float]:
    model.model_card_data.widget = [{}]  # else it samples the user's data for a card that we do not write
    with tempfile.TemporaryDirectory() as scratch:
        arguments = _on_one_device(kind[1], model.device)(
            scratch,
            use_cpu=model.device.type == "cpu",
            bf16=has_bfloat16(model.device),
            warmup_steps=0.1,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=not sys.stderr.isatty(),
            **options,
        )
        trainer = kind[0](model=model, args=arguments, train_dataset=data, loss=loss, callbacks=[best])
        trainer.remove_callback(transformers.PrinterCallback)
        best.check()
        trainer.train()
    model.load_state_dict(best.weights, strict=False)
    model.eval()
    return best.history


def _on_one_device(arguments: Any, chosen: torch.device) -> Any:
    """Left to itself, the trainer takes the first GPU, and with several it wraps the model in ``DataParallel``."""

    class OnOneDevice(arguments):
        @property
        def device(self) -> torch.device:
            _ = super().device  # sets up accelerate, and makes the first GPU the current one
            if chosen.type == "cuda":
                torch.cuda.set_device(chosen)
            return chosen

        @property
        def n_gpu(self) -> int:
            return int(chosen.type != "cpu")

    return OnOneDevice


def _freeze_vocabulary(model: Any) -> None:
    """Most weights are the vocabulary's. Freezing it is faster, and keeps the languages that the data lacks."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Embedding)]
    max(layers, key=lambda layer: layer.num_embeddings).requires_grad_(False)


class _BestEpoch(transformers.TrainerCallback):
    def __init__(self, model: Any, validate: Validate):
        self.model, self.validate = model, validate
        self.history: list[float] = []

    def check(self) -> None:
        self.model.eval()
        with torch.no_grad():
            self.history.append(float(self.validate()))
        log.info("epoch %d: validation %.4f", len(self.history) - 1, self.history[-1])
        if self.history[-1] == max(self.history):
            self.weights = deepcopy({name: w.detach() for name, w in self.model.named_parameters() if w.requires_grad})

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.check()
        control.should_training_stop |= len(self.history) - int(np.argmax(self.history)) > _PATIENCE


class _Batches:
    """An epoch's batches, from the sampler that our other encoders use."""

    def __init__(self, sampler: WorkSampler, items: int):
        self.sampler, self.generator = sampler, np.random.default_rng(0)
        self.batch_size, self.drop_last = sampler.works_per_batch * sampler.tracks_per_work, False
        self.count = -(-items // self.batch_size)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[list[int]]:
        return (self.sampler.draw(self.generator)[0].tolist() for _ in range(self.count))


class _HeadOnVectors(InputModule):
    """Stands in for the frozen encoder: its "texts" are the numbers of vectors."""

    def __init__(self, head: torch.nn.Module, vectors: np.ndarray):
        super().__init__()
        self.head, self.vectors = head, torch.tensor(vectors).float()

    def preprocess(self, inputs: Any, prompt: str | None = None, **_: Any) -> dict[str, torch.Tensor]:
        return {"sentence_embedding": self.vectors[[int(number) for number in inputs]]}

    def forward(self, features: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {"sentence_embedding": self.head(features["sentence_embedding"])}

    def save(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("the head is saved on its own")
