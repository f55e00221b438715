"""The record of all that a score's meaning depends on. Rankers and indexes save it, so that no change goes unseen."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from coverfuse.errors import InputError
from coverfuse.features.base import Feature, Modality
from coverfuse.features.resources import BUNDLED_PREFIX, Model
from coverfuse.io.schema import feature_column, modality_of


@dataclass(frozen=True)
class ModelRecord:
    """A model's name, and the hashes that identify it."""

    name: str
    digest: str
    weights_digest: str = ""

    @classmethod
    def of(cls, model: Model) -> "ModelRecord":
        return cls(model.name, model.digest, model.weights_digest)

    def is_same(self, other: "ModelRecord") -> bool:
        """Check whether both are one model. A record that has no full digest is compared by its weights alone."""
        if self.digest:
            return self.digest == other.digest
        return self.weights_digest == other.weights_digest

    def is_replaceable_by(self, other: "ModelRecord") -> bool:
        """Check whether ``other`` is the same model, or the one that a later release bundles in its place."""
        return self.is_same(other) or (self.name == other.name and self.name.startswith(BUNDLED_PREFIX))


@dataclass(frozen=True)
class Manifest:
    """The versions, features and models of some modalities.

    The methods that take ``current`` are called on a saved manifest, and compare it with that of this run.
    """

    versions: dict[str, int] = field(default_factory=dict)  # by modality
    features: dict[str, Feature] = field(default_factory=dict)  # by column
    models: dict[str, ModelRecord] = field(default_factory=dict)  # by ``modality.role``

    @classmethod
    def of(cls, modality: Modality, models: dict[str, Model]) -> "Manifest":
        """Describe one modality, which uses these ``models`` by role."""
        return cls(
            {modality.name: modality.version},
            by_column(modality.name, modality.features),
            {feature_column(modality.name, role): ModelRecord.of(model) for role, model in models.items()},
        )

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Manifest":
        features = {}
        for column, fields in saved["features"].items():
            if fields["typical"]:  # JSON has made a list of it
                fields = fields | {"typical": tuple(fields["typical"])}
            features[column] = Feature(**fields)
        models = {role: ModelRecord(**fields) for role, fields in saved["models"].items()}
        return cls(saved["versions"], features, models)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __or__(self, other: "Manifest") -> "Manifest":
        return Manifest(self.versions | other.versions, self.features | other.features, self.models | other.models)

    def check(self, current: "Manifest", modalities: Iterable[Modality], origin: str, advice: str) -> None:
        """Raise an error if the scores of one of these modalities no longer mean what they meant when this was saved.

        The message starts with ``origin``, such as "the ranker was trained", and ends with ``advice``.
        """
        for modality in modalities:
            if modality.name in self.versions:
                self._check_version(modality, origin, advice)
                self._check_models(current, modality, origin, advice)

    def is_current(self, current: "Manifest", modality: str) -> bool:
        """Check whether the modality still has the same version and the very same models."""
        roles = self._shared_roles(current, modality)
        has_same_models = all(self.models[role].is_same(current.models[role]) for role in roles)
        return has_same_models and self.versions.get(modality) == current.versions.get(modality)

    def saved_features(self, current: "Manifest") -> dict[str, Feature]:
        """Return the ``current`` features by column, with the settings that were saved here.

        A feature of an unchanged modality is just as it was saved, and one of a changed modality keeps only its saved
        weight. One that its modality has gained since gets a weight of 0. Other modalities' features are untouched.
        """
        features = {}
        for column, feature in current.features.items():
            modality = modality_of(column)
            saved = self.features.get(column)
            if modality not in self.versions:
                features[column] = feature
            elif saved and self.is_current(current, modality):
                features[column] = saved
            else:
                features[column] = replace(feature, weight=saved.weight if saved else 0)
        return features

    def _check_version(self, modality: Modality, origin: str, advice: str) -> None:
        saved_version = self.versions[modality.name]
        oldest_version = modality.oldest_version or modality.version
        if not oldest_version <= saved_version <= modality.version:
            raise InputError(
                f"{origin} with version {saved_version} of the {modality.name} modality, "
                f"but this run has version {modality.version}; {advice}"
            )

    def _check_models(self, current: "Manifest", modality: Modality, origin: str, advice: str) -> None:
        """Compare the models that both manifests have. An add-on brings features, so it must be in both or neither."""
        roles = self._shared_roles(current, modality.name)
        if self.models:
            roles += [feature_column(modality.name, role) for role in modality.add_ons]
        for role in roles:
            saved_model = self.models.get(role)
            current_model = current.models.get(role)
            if saved_model is None and current_model is None:
                continue
            if saved_model and current_model and saved_model.is_replaceable_by(current_model):
                continue
            saved_name = saved_model.name if saved_model else "no model"
            current_name = current_model.name if current_model else "no model"
            raise InputError(
                f"{origin} with {saved_name} as {role}, but this run has {current_name}, which differs; {advice}"
            )

    def _shared_roles(self, other: "Manifest", modality: str) -> list[str]:
        """List the modality's roles for which both manifests have a model."""
        return [role for role in self.models if modality_of(role) == modality and role in other.models]


def by_column(modality: str, features: Iterable[Feature]) -> dict[str, Feature]:
    """Key a modality's features by their column, ``modality.feature``."""
    return {feature_column(modality, feature.name): feature for feature in features}
