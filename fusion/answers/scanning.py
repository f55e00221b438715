"""Which works a recording holds, and where: windows propose, alignment finds the edges, and the passage is judged."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from coverfuse.answers.confirming import confirmed
from coverfuse.answers.lines import join_passages
from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.errors import InputError, UnreadableFileError, some
from coverfuse.features.collection import has_any
from coverfuse.features.decoding import RATE, decode_in_pieces, seconds_of
from coverfuse.features.passages import Passage
from coverfuse.io.schema import FILES, SIDES
from coverfuse.retrieval.cutting import HOP, WINDOW, durations, in_time, windows_of, with_cuts
from coverfuse.retrieval.extraction import admit, extract
from coverfuse.retrieval.parts import Judge, aligned_passages, judge_spans, strongest
from coverfuse.retrieval.requests import report_skipped
from coverfuse.retrieval.selection import Selection
from coverfuse.runtime.workers import progress

COLUMNS = ["query", "candidate", "start", "end", "candidate_start", "candidate_end", "probability"]
PIECE = 600  # seconds of audio that are held and heard at once
_PROPOSED, _BELIEVED = 0.05, 0.6  # probabilities: of a window, and of its passage
_VERSION = 0.3  # the probability from which another candidate is taken for a version of the best
_MARGIN, _SHORTEST = 20, 10  # seconds: searched around a window, and of a passage


def scan(catalogue: Catalogue, recordings: pd.DataFrame, judge: Judge) -> pd.DataFrame:
    """A line for each performance of a catalogue's work, with ids."""
    modalities = [modality for modality in in_time(catalogue.modalities) if catalogue.index.has(modality.name)]
    if not modalities:
        raise InputError("scanning needs a catalogue with audio, chroma, lyrics or phonemes: titles tell no time")
    if not has_any(recordings, FILES).all():
        raise InputError(
            f"the recordings {some(recordings['id'][~has_any(recordings, FILES)])} have no audio or chroma"
        )
    pieces, found, selection = _pieces_of(recordings), [], Selection(modalities, [])
    judge = functools.partial(confirmed, judge)
    at_once = max(2, catalogue.resources.workers.width)
    with progress(_seconds_in_all(recordings), "scanning", "s") as bar:
        while len(batch := pd.DataFrame(itertools.islice(pieces, at_once))):
            index = admit(catalogue.index, "the index", batch, modalities, catalogue.resources)
            heard = extract(index, batch.assign(role="query"), selection, catalogue.resources, quiet=True)
            report_skipped(heard.extracted.skipped)
            rows = heard.indexed + np.arange(len(batch))
            passages = _find_passages(heard, rows, judge, _themselves(heard, recordings, batch["@number"]))
            numbers, offsets = (batch[name].to_numpy()[passages["row"] - rows[0]] for name in ("@number", "@offset"))
            times = {name: passages[name] + offsets for name in ("start", "middle", "end")}
            found.append(passages.assign(query=numbers, **times))
            bar.update(round(np.minimum(durations(heard, rows), PIECE).sum()))
    passages = pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=COLUMNS)
    believed = passages[passages["probability"] >= _BELIEVED].groupby("query")
    lines = [line | {"query": number} for number, own in believed for line in join_passages(own)]
    table = pd.DataFrame(lines, columns=COLUMNS).astype(dict.fromkeys(COLUMNS, float) | dict.fromkeys(SIDES, int))
    ids = {"query": recordings["id"].array[table["query"]], "candidate": catalogue.ids.array[table["candidate"]]}
    return table.round(dict.fromkeys(COLUMNS[2:-1], 1)).assign(**ids)


def _seconds_in_all(recordings: pd.DataFrame) -> int:
    return round(sum(map(seconds_of, recordings.get("audio", ()))))


def _themselves(heard: Catalogue, recordings: pd.DataFrame, numbers: pd.Series) -> Pairs:
    """The pieces whose recording is in the catalogue, each with that track."""
    files = recordings.get("audio", pd.Series(None, recordings.index)).map(
        lambda own: own if isinstance(own, str) else None
    )
    rows = [heard.index.segments.rows_with("audio", files[number : number + 1]) for number in numbers]
    return Pairs(np.repeat(heard.indexed + np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows))


def _pieces_of(recordings: pd.DataFrame) -> Iterator[dict]:
    """Each recording's cells, with its ``@number``; a long one as overlapping waveforms, each with its ``@offset``."""
    has_chroma, timed = (
        has_any(recordings, ("chroma",)),
        recordings.drop(columns=["phonemes", "lyrics"], errors="ignore"),
    )
    for number, track in enumerate(timed.to_dict("records")):
        track, audio = track | {"@number": number, "@offset": 0.0}, track.get("audio", "")
        if has_chroma[number] or 0 < seconds_of(audio) <= PIECE + WINDOW:
            yield track
        else:
            try:
                for place, samples in enumerate(decode_in_pieces(audio, PIECE * RATE, WINDOW * RATE)):
                    yield track | {"audio": samples, "@offset": float(place * PIECE)}
            except UnreadableFileError as error:
                report_skipped({number: str(error)})


def _find_passages(catalogue: Catalogue, rows: np.ndarray, judge: Judge, excluded: Pairs) -> pd.DataFrame:
    """The passages of these rows that may be of a candidate, each with the ``versions`` that it may as well be of."""
    seconds = pd.Series(durations(catalogue, rows), rows)
    windows = judge_spans(catalogue, windows_of(rows, seconds.to_numpy()), judge, excluded)
    seeds = _best(windows[windows["probability"] >= _PROPOSED])
    seeds = seeds.assign(middle=(seeds["start"] + seeds["end"]) / 2)
    if seeds.empty:
        return seeds
    passages = _aligned(catalogue, _regions(seeds, _versions(windows), seconds), seeds)
    if passages.empty:
        return seeds[:0]
    spans = passages[["row", "start", "end"]].drop_duplicates().reset_index(drop=True)
    judged = judge_spans(catalogue, spans, judge, excluded)
    passages = passages.merge(judged.assign(versions=_versions(judged)), on=["row", "start", "end", "candidate"])
    # A passage was cut to suit its candidate, which flatters a stranger. Its window was not, and has half the say.
    odds = logit(passages[["probability", "proposed"]].clip(1e-6, 1 - 1e-6)).mean(axis=1)
    versions = [own | {row} for own, row in zip(passages["versions"], passages["candidate"], strict=True)]
    return passages.assign(probability=expit(odds), versions=versions)


def _versions(judged: pd.DataFrame) -> pd.Series:
    """For each span, the candidates that it may well be of."""
    likely = judged["candidate"].where(judged["probability"] >= _VERSION)
    return likely.groupby(level=0).agg(lambda own: frozenset(own.dropna().astype(int)))


def _regions(seeds: pd.DataFrame, versions: pd.Series, seconds: pd.Series) -> pd.DataFrame:
    """Where to seek each seed's passage: around its window, and not past the middle of one that is another work's.

    An alignment would run on through a neighbour that has like chords.
    """
    middles, bounds = seeds["middle"].to_numpy(), []
    believed, likely = seeds["probability"].to_numpy() >= _BELIEVED, versions[seeds.index].tolist()
    for seed in seeds.itertuples():
        rivals = middles[
            believed & (seeds["row"] == seed.row) & np.array([seed.candidate not in own for own in likely])
        ]
        start = max(0, seed.start - _MARGIN, *rivals[rivals < seed.middle])
        bounds.append((start, min(seconds[seed.row], seed.end + _MARGIN, *rivals[rivals > seed.middle])))
    return seeds.assign(**dict(zip(("start", "end"), np.transpose(bounds), strict=True)))


def _best(judged: pd.DataFrame) -> pd.DataFrame:
    ordered = judged.sort_values("log_ratio", ascending=False, kind="stable")
    return ordered[~ordered.index.duplicated()].sort_index()


def _aligned(catalogue: Catalogue, regions: pd.DataFrame, seeds: pd.DataFrame) -> pd.DataFrame:
    """Within each region, the passage that matches its candidate, and runs into the middle of the seed's window.

    Where the two cannot be aligned at all, as by lyrics alone, it is that window.
    """
    cut, rows = with_cuts(catalogue, regions)
    view, found = cut.view(np.append(rows, regions["candidate"])), []
    for row, region, seed in zip(rows, regions.itertuples(), seeds.itertuples(), strict=True):
        middle = seed.middle - region.start
        window = Passage(max(0, seed.start - region.start), seed.end - region.start, np.nan, np.nan, 0)
        aligned = aligned_passages(view, row, region.candidate) or [window]
        if not (passage := strongest(aligned, (middle - HOP / 2, middle + HOP / 2))):
            continue
        start, end = region.start + passage.start, min(region.start + passage.end, region.end)
        if end - start >= _SHORTEST:
            times = round(start, 1), round(end, 1), passage.candidate_start, passage.candidate_end
            found.append((region.row, region.candidate, *times, seed.middle, seed.probability))
    columns = ["row", *COLUMNS[1:-1], "middle", "proposed"]
    return pd.DataFrame(found, columns=columns).astype({"row": int, "candidate": int})
