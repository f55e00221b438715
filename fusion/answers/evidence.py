"""The evidence on a pair that a person can check: passages, key, tempo and words."""

import difflib
from dataclasses import dataclass
from typing import Any

import numpy as np

from coverfuse.catalogue.catalogue import Catalogue, View
from coverfuse.features.arrays import unpack_text
from coverfuse.features.passages import Passage
from coverfuse.retrieval.passages import find_passages, is_timed

_PASSAGES = 5  # from each scorer
# The least strength of a passage that is shown.
_STRENGTH_OF_FIRST = 0.6
_STRENGTH_OF_OTHERS = 1.0
_STRENGTH_IF_UNLIKELY = 1.5  # any two songs align somewhere
_PHRASES = 5
_SHORTEST_PHRASE = 4  # words
_LONGEST_PHRASE = 16


@dataclass(frozen=True)
class Evidence:
    columns: dict[str, Any]  # of the row that ``compare`` returns
    similarity: np.ndarray | None  # for the page's picture


def find_evidence(catalogue: Catalogue, query: int, candidate: int, *, is_likely: bool) -> Evidence:
    """Gather the evidence on two rows. Unless the pair ``is_likely`` a cover, only strong passages are given."""
    view = catalogue.view(np.array([query, candidate]))
    by_modality = find_passages(view, query, candidate, _PASSAGES)
    shown = [
        (modality, passage)
        for modality, passages in by_modality.items()
        for number, passage in enumerate(passages)
        if is_timed(passage) and passage.strength >= _least_strength(number, is_likely)
    ]
    semitones, tempo = _key_and_tempo(view, query, candidate, shown)
    records = [_times_of(passage) | {"modality": modality} for modality, passage in shown]
    columns = {
        "semitones": semitones,
        "tempo": tempo,
        "passages": sorted(records, key=lambda record: record["start"]),
        "words": _shared_phrases(catalogue, query, candidate),
    }
    return Evidence(columns, illustration([passage for passages in by_modality.values() for passage in passages])[0])


def illustration(passages: list[Passage]) -> tuple[np.ndarray | None, tuple[str, str] | None]:
    """Return the first ``similarity`` matrix and the first ``phones`` that any of the passages has."""
    similarity = next((passage.similarity for passage in passages if passage.similarity is not None), None)
    phones = next((passage.phones for passage in passages if passage.phones), None)
    return similarity, phones


def _least_strength(number: int, is_likely: bool) -> float:
    if not is_likely:
        return _STRENGTH_IF_UNLIKELY
    return _STRENGTH_OF_OTHERS if number else _STRENGTH_OF_FIRST


def _key_and_tempo(view: View, query: int, candidate: int, shown: list[tuple[str, Passage]]) -> tuple[float, float]:
    """Return the change of key in the strongest passage that has one, and the ratio of the tempi; or NaN.

    Not every scorer can tell a tempo, so that comes from the strongest passage in the same key whose scorer can.
    """
    with_key = [(modality, passage) for modality, passage in shown if not np.isnan(passage.semitones)]
    if not with_key:
        return np.nan, np.nan
    with_key.sort(key=lambda item: -item[1].strength)
    semitones = with_key[0][1].semitones
    query_position, candidate_position = view.positions(np.array([query, candidate])).tolist()
    for modality, passage in with_key:
        if passage.semitones == semitones:
            for scorer in view.scorers[modality]:
                tempo = scorer.tempo(query_position, candidate_position, passage)
                if not np.isnan(tempo):
                    return semitones, round(tempo, 3)
    return semitones, np.nan


def _times_of(passage: Passage) -> dict[str, Any]:
    names = ("start", "end", "candidate_start", "candidate_end")
    return {name: round(float(getattr(passage, name)), 1) for name in names}


def _shared_phrases(catalogue: Catalogue, query: int, candidate: int) -> list[str]:
    """Return the longest phrases that both tracks' lyrics have, in the query's order."""
    rows = np.sort([query, candidate])
    texts = dict(zip(rows, catalogue.collection("lyrics", rows).array("letters"), strict=True))
    words = unpack_text(texts[query]).split()
    candidate_words = unpack_text(texts[candidate]).split()
    matcher = difflib.SequenceMatcher(None, words, candidate_words, autojunk=False)
    free_spans = [(0, len(words))]  # each is matched with all of the candidate, whose verses may be in another order
    phrases: dict[int, str] = {}  # by their first word's place
    while free_spans and len(phrases) < _PHRASES:
        matches = {span: matcher.find_longest_match(*span, 0, len(candidate_words)) for span in free_spans}
        span = max(matches, key=lambda span: matches[span].size)
        start, _, size = matches[span]
        if size < _SHORTEST_PHRASE:
            break
        free_spans.remove(span)
        free_spans += [(span[0], start), (start + size, span[1])]
        opening = " ".join(words[start : start + _SHORTEST_PHRASE])
        if not any(opening in phrase for phrase in phrases.values()):
            ellipsis = " …" if size > _LONGEST_PHRASE else ""
            phrases[start] = " ".join(words[start : start + min(size, _LONGEST_PHRASE)]) + ellipsis
    return [phrases[start] for start in sorted(phrases)]
