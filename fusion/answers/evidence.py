"""The evidence on a pair that a person can check: passages, key, tempo and words."""

import difflib
from dataclasses import asdict
from typing import Any

import numpy as np

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.features.arrays import unpack_text
from coverfuse.features.passages import Passage

_PASSAGES, _PHRASES = 5, 5
_LEAST_WORDS, _LONGEST_PHRASE = 4, 16


def explain(catalogue: Catalogue, query: int, candidate: int, *, doubted: bool) -> dict[str, Any]:
    """If the pair is ``doubted``, only a passage that stands out is given: any two songs align somewhere."""
    view = catalogue.view(np.array([query, candidate]))
    ours, theirs = view.positions(np.array([query, candidate])).tolist()
    found = [
        (modality, scorer, passage)
        for modality, scorers in view.scorers.items()
        for scorer in scorers
        if scorer.present[ours] and scorer.present[theirs]
        for number, passage in enumerate(scorer.align(ours, theirs, _PASSAGES))
        if passage.strength >= (1.5 if doubted else 1 if number else 0.6)
        and not np.isnan(passage.start + passage.candidate_start)
    ]
    keyed = [(scorer, passage) for _, scorer, passage in found if not np.isnan(passage.semitones)]
    scorer, surest = max(keyed, key=lambda own: own[1].strength, default=(None, None))
    passages = [_as_record(passage) | {"modality": modality} for modality, _, passage in found]
    return {
        "semitones": surest.semitones if surest else np.nan,
        "tempo": round(scorer.tempo(ours, theirs, surest), 3) if scorer and surest else np.nan,
        "passages": sorted(passages, key=lambda passage: passage["start"]),
        "words": _shared_words(catalogue, query, candidate),
    }


def _as_record(passage: Passage) -> dict[str, float]:
    return {name: round(float(value), 1) for name, value in asdict(passage).items() if name.endswith(("start", "end"))}


def _shared_words(catalogue: Catalogue, query: int, candidate: int) -> list[str]:
    """The longest phrases that both tracks' lyrics have, in the query's order."""
    rows = np.sort([query, candidate])
    texts = catalogue.collection("lyrics", rows, catalogue.tracks(rows)).array("letters")
    ours, theirs = (unpack_text(texts[int(row == rows[1])]).split() for row in (query, candidate))
    matcher, free = difflib.SequenceMatcher(None, ours, theirs, autojunk=False), [(0, len(ours))]
    phrases: dict[int, str] = {}
    while free and len(phrases) < _PHRASES:  # a cover may sing its verses in another order
        matches = {span: matcher.find_longest_match(*span, 0, len(theirs)) for span in free}
        span = max(matches, key=lambda span: matches[span].size)
        start, _, size = matches[span]
        if size < _LEAST_WORDS:
            break
        free.remove(span)
        free += [(span[0], start), (start + size, span[1])]
        phrase = " ".join(ours[start : start + min(size, _LONGEST_PHRASE)]) + " …" * (size > _LONGEST_PHRASE)
        if not any(" ".join(ours[start : start + _LEAST_WORDS]) in other for other in phrases.values()):
            phrases[start] = phrase
    return [phrases[start] for start in sorted(phrases)]
