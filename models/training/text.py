"""Training of the text models on sentence-transformers' trainers, keeping the epoch that validates best."""

import logging
import math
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
from coverfuse.models.training.loop import checks_since_best
from coverfuse.models.training.metric_learning import WorkSampler

_MARGIN = 0.3  # of the triplet loss
_PATIENCE = 5  # epochs with no gain, after which training stops
Validate = Callable[[], float]
log = logging.getLogger(__name__)


def train_titles(model: Any, texts: Sequence[str], works: np.ndarray, validate: Validate, epochs: int) -> list[float]:
    """Train a sentence model by the batch-hard triplet loss, and return the validation score of each epoch."""
    _freeze_vocabulary(model)
    return _train_triplets(model, texts, works, validate, epochs=epochs, rate=3e-5, works_per_batch=4)


def train_head(
    head: torch.nn.Module, vectors: np.ndarray, works: np.ndarray, validate: Validate, epochs: int
) -> list[float]:
    """Train a head on sentence vectors that were computed once, as ``train_titles`` trains a whole model."""
    model = SentenceTransformer(modules=[_HeadOnVectors(head, vectors)], device="cpu")
    numbers = [str(number) for number in range(len(vectors))]
    return _train_triplets(model, numbers, works, validate, epochs=epochs, rate=1e-3, works_per_batch=16)


def train_pairs(
    model: Any, first: Sequence[str], second: Sequence[str], labels: np.ndarray, validate: Validate, epochs: int
) -> list[float]:
    """Train a cross-encoder on labelled pairs of texts, and return the validation score of each epoch."""
    _freeze_vocabulary(model)
    data = Dataset.from_dict({"first": list(first), "second": list(second), "label": labels.astype(np.float32)})
    loss = BinaryCrossEntropyLoss(model)
    options = {"num_train_epochs": epochs, "learning_rate": 3e-5, "per_device_train_batch_size": 16}
    return _run_trainer(CrossEncoderTrainer, CrossEncoderTrainingArguments, model, data, loss, validate, options)


def _train_triplets(
    model: Any,
    texts: Sequence[str],
    works: np.ndarray,
    validate: Validate,
    *,
    epochs: int,
    rate: float,
    works_per_batch: int,
) -> list[float]:
    _, labels = np.unique(works, return_inverse=True)
    sampler = WorkSampler(labels, works_per_batch=works_per_batch, tracks_per_work=4)
    batches = _Batches(sampler, len(labels))
    data = Dataset.from_dict({"text": list(texts), "label": labels})
    loss = BatchHardTripletLoss(model, BatchHardTripletLossDistanceFunction.cosine_distance, _MARGIN)
    options = {"num_train_epochs": epochs, "learning_rate": rate, "batch_sampler": lambda *_, **__: batches}
    return _run_trainer(
        SentenceTransformerTrainer, SentenceTransformerTrainingArguments, model, data, loss, validate, options
    )


def _run_trainer(
    trainer_class: Any,
    arguments_class: Any,
    model: Any,
    data: Dataset,
    loss: Any,
    validate: Validate,
    options: dict[str, Any],
) -> list[float]:
    """Train the model in place, leave it with the weights of its best epoch, and return the validation scores."""
    best = _BestEpoch(model, validate)
    model.model_card_data.widget = [{}]  # else it samples the user's data for a card that we do not write
    with tempfile.TemporaryDirectory() as scratch:
        arguments = _on_one_device(arguments_class, model.device)(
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
        trainer = trainer_class(model=model, args=arguments, train_dataset=data, loss=loss, callbacks=[best])
        trainer.remove_callback(transformers.PrinterCallback)
        best.check()
        trainer.train()
    model.load_state_dict(best.weights, strict=False)
    model.eval()
    return best.history


def _on_one_device(arguments_class: Any, chosen: torch.device) -> Any:
    """Return a subclass of a trainer's arguments that keeps it on the chosen device.

    Left to itself, the trainer takes the first GPU, and with several it wraps the model in ``DataParallel``.
    """

    class OnOneDevice(arguments_class):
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
    """Freeze the token embeddings, which are most of the weights. That is faster, and keeps unseen languages."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Embedding)]
    max(layers, key=lambda layer: layer.num_embeddings).requires_grad_(False)


class _BestEpoch(transformers.TrainerCallback):
    """Validates after each epoch, keeps a copy of the best weights, and stops when there is no more gain."""

    def __init__(self, model: Any, validate: Validate):
        self.model = model
        self.validate = validate
        self.history: list[float] = []

    def check(self) -> None:
        self.model.eval()
        with torch.no_grad():
            self.history.append(float(self.validate()))
        log.info("epoch %d: validation %.4f", len(self.history) - 1, self.history[-1])
        if self.history[-1] == max(self.history):
            parameters = self.model.named_parameters()
            self.weights = deepcopy({name: weight.detach() for name, weight in parameters if weight.requires_grad})

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.check()
        control.should_training_stop |= checks_since_best(self.history) >= _PATIENCE


class _Batches:
    """An epoch's batches, from the sampler that our other encoders use."""

    def __init__(self, sampler: WorkSampler, items: int):
        self.sampler = sampler
        self.generator = np.random.default_rng(0)
        self.batch_size = sampler.works_per_batch * sampler.tracks_per_work
        self.drop_last = False
        self.count = math.ceil(items / self.batch_size)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[list[int]]:
        for _ in range(self.count):
            tracks, _ = self.sampler.draw(self.generator)
            yield tracks.tolist()


class _HeadOnVectors(InputModule):
    """Stands in for the frozen encoder: its "texts" are the numbers of vectors."""

    def __init__(self, head: torch.nn.Module, vectors: np.ndarray):
        super().__init__()
        self.head = head
        self.vectors = torch.tensor(vectors).float()

    def preprocess(self, inputs: Any, prompt: str | None = None, **_: Any) -> dict[str, torch.Tensor]:
        return {"sentence_embedding": self.vectors[[int(number) for number in inputs]]}

    def forward(self, features: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {"sentence_embedding": self.head(features["sentence_embedding"])}

    def save(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("the head is saved on its own")
