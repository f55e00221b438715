"""Where two tracks of a catalogue match, by ``Scorer.align``."""

from collections.abc import Sequence

import numpy as np

from coverfuse.catalogue.catalogue import View
from coverfuse.features.passages import Passage

_REPEAT_GAP_SECONDS = 3  # the most that may lie between a verse and its repeat


def find_passages(view: View, query: int, candidate: int, most: int) -> dict[str, list[Passage]]:
    """Return, by modality, up to ``most`` passages from each scorer that has both rows. A scorer's best comes first."""
    positions = view.positions(np.array([query, candidate]))
    query_position, candidate_position = positions.tolist()
    passages: dict[str, list[Passage]] = {}
    for modality, scorers in view.scorers.items():
        for scorer in scorers:
            if scorer.present[positions].all():
                passages.setdefault(modality, []).extend(scorer.align(query_position, candidate_position, most))
    return passages


def all_passages(view: View, query: int, candidate: int, most: int) -> list[Passage]:
    """Return what ``find_passages`` finds, as one list."""
    return [passage for passages in find_passages(view, query, candidate, most).values() for passage in passages]


def is_timed(passage: Passage) -> bool:
    """Tell whether the passage's place is known in both tracks. Written lyrics have no times."""
    return not np.isnan(passage.start + passage.candidate_start)


def start_in_candidate(passages: Sequence[Passage]) -> float:
    """Return the candidate's second that lines up with the query's start, by the strongest passage; or NaN."""
    best = max(filter(is_timed, passages), key=lambda passage: passage.strength, default=None)
    return max(0.0, best.candidate_start - best.start) if best else np.nan


def strongest(passages: Sequence[Passage], around: tuple[float, float] = (0, np.inf)) -> Passage | None:
    """Return the strongest passage that overlaps these seconds of the query, widened by strong ones that touch it."""
    overlapping = [passage for passage in passages if passage.start < around[1] and passage.end > around[0]]
    if not overlapping:
        return None
    overlapping.sort(key=lambda passage: -passage.strength)
    best = overlapping[0]
    joined = [best]
    for passage in overlapping[1:]:
        touches = passage.start < best.end + _REPEAT_GAP_SECONDS and passage.end > best.start - _REPEAT_GAP_SECONDS
        if touches and passage.strength >= 1:
            joined.append(passage)
    start = min(passage.start for passage in joined)
    end = max(passage.end for passage in joined)
    # The place in the candidate is that of the strongest passage that knows it, widened by as much.
    timed = next(filter(is_timed, [*joined, *overlapping]), best)
    candidate_start = np.maximum(timed.candidate_start + start - timed.start, 0)
    candidate_end = timed.candidate_end + end - timed.end
    return Passage(start, end, candidate_start, candidate_end, best.strength)
