"""All that a score's meaning depends on. Rankers and indexes save it, so that none can change in silence."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from coverfuse.errors import InputError
from coverfuse.features.base import Feature, Modality
from coverfuse.features.resources import BUNDLED_PREFIX, Model
from coverfuse.io.schema import feature_column, modality_of


@dataclass(frozen=True)
class ModelRecord:
    name: str
    digest: str
    weights_digest: str = ""

    @classmethod
    def of(cls, model: Model) -> "ModelRecord":
        return cls(model.name, model.digest, model.weights_digest)

    def is_same(self, other: "ModelRecord") -> bool:
        """Whether both are one model. A record that has no full digest is compared by its weights alone."""
        return self.digest == other.digest if self.digest else self.weights_digest == other.weights_digest

    def gives_way_to(self, other: "ModelRecord") -> bool:
        """A bundled model is succeeded by the one that a later release bundles in its place."""
        return self.is_same(other) or (self.name == other.name and self.name.startswith(BUNDLED_PREFIX))


@dataclass(frozen=True)
class Manifest:
    versions: dict[str, int] = field(default_factory=dict)  # by modality
    features: dict[str, Feature] = field(default_factory=dict)  # by column
    models: dict[str, ModelRecord] = field(default_factory=dict)  # by ``modality.role``

    @classmethod
    def of(cls, modality: Modality, models: dict[str, Model]) -> "Manifest":
        return cls(
            {modality.name: modality.version},
            by_column(modality.name, modality.features),
            {feature_column(modality.name, role): ModelRecord.of(model) for role, model in models.items()},
        )

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Manifest":
        features = {
            column: Feature(**facts | {"typical": facts["typical"] and tuple(facts["typical"])})
            for column, facts in saved["features"].items()
        }
        return cls(saved["versions"], features, {role: ModelRecord(**m) for role, m in saved["models"].items()})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __or__(self, other: "Manifest") -> "Manifest":
        return Manifest(self.versions | other.versions, self.features | other.features, self.models | other.models)

    def check(self, now: "Manifest", modalities: Iterable[Modality], made: str, advice: str) -> None:
        """Refuse modalities whose scores would not mean what they meant when this was ``made``."""
        for modality in (modality for modality in modalities if modality.name in self.versions):
            version = self.versions[modality.name]
            if not (modality.oldest_version or modality.version) <= version <= modality.version:
                raise InputError(
                    f"{made} with version {version} of the {modality.name} modality, "
                    f"but this run has version {modality.version}; {advice}"
                )
            add_ons = [feature_column(modality.name, role) for role in modality.add_ons] if self.models else []
            for role in [*self._shared_roles(now, modality.name), *add_ons]:
                was, model = self.models.get(role), now.models.get(role)
                if not (was.gives_way_to(model) if was and model else was is model):
                    names = [record.name if record else "no model" for record in (was, model)]
                    raise InputError(
                        f"{made} with {names[0]} as {role}, but this run has {names[1]}, which differs; {advice}"
                    )

    def is_current(self, now: "Manifest", modality: str) -> bool:
        """Whether the modality has the same version and the very same models."""
        same_models = all(self.models[role].is_same(now.models[role]) for role in self._shared_roles(now, modality))
        return same_models and self.versions.get(modality) == now.versions.get(modality)

    def applied_to(self, now: "Manifest") -> dict[str, Feature]:
        """Today's features as this saved thing knew them. One that it never knew has no say."""
        features = {}
        for column, feature in now.features.items():
            modality, saved = modality_of(column), self.features.get(column)
            if modality not in self.versions:
                features[column] = feature
            elif saved and self.is_current(now, modality):
                features[column] = saved
            else:
                features[column] = replace(feature, weight=saved.weight if saved else 0)
        return features

    def _shared_roles(self, other: "Manifest", modality: str) -> list[str]:
        return [role for role in self.models if modality_of(role) == modality and role in other.models]


def by_column(modality: str, features: Iterable[Feature]) -> dict[str, Feature]:
    return {feature_column(modality, feature.name): feature for feature in features}
