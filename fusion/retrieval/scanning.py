"""Which works a recording holds, and where: windows propose, alignment finds the edges, and the passage is judged."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.errors import InputError, UnreadableFileError, some
from coverfuse.features.collection import has_any
from coverfuse.features.decoding import RATE, decode_in_pieces, seconds_of
from coverfuse.indexing.catalogue import Catalogue
from coverfuse.io.schema import FILES, SIDES
from coverfuse.retrieval.confirming import confirmed
from coverfuse.retrieval.cutting import HOP, WINDOW, durations, in_time, windows_of, with_cuts
from coverfuse.retrieval.extraction import admit, extract
from coverfuse.retrieval.parts import Judge, judge_spans, matching_passage
from coverfuse.retrieval.requests import report_skipped
from coverfuse.retrieval.selection import Selection
from coverfuse.runtime.workers import progress

COLUMNS = ["query", "candidate", "start", "end", "candidate_start", "candidate_end", "probability"]
PIECE = 600  # seconds of audio that are held and heard at once
_PROPOSED, _BELIEVED = 0.05, 0.8  # probabilities: of a window, and of its passage
_VERSION = 0.3  # the probability from which another candidate is taken for a version of the best
_MARGIN, _SHORTEST, _PAUSE = 20, 10, 45  # seconds: searched around a window; of a passage; within one performance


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
            found.append(
                passages.assign(query=numbers, start=passages["start"] + offsets, end=passages["end"] + offsets)
            )
            bar.update(round(np.minimum(durations(heard, rows), PIECE).sum()))
    passages = pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=COLUMNS)
    lines = [line | {"query": number} for number, own in passages.groupby("query") for line in _join_passages(own)]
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
    if seeds.empty:
        return seeds
    ends = np.minimum(seeds["end"] + _MARGIN, seconds[seeds["row"]].to_numpy())
    regions = seeds.assign(start=(seeds["start"] - _MARGIN).clip(0), end=ends)
    passages = _aligned(catalogue, regions, seeds)
    if passages.empty:
        return seeds[:0]
    spans = passages[["row", "start", "end"]].drop_duplicates().reset_index(drop=True)
    judged = judge_spans(catalogue, spans, judge, excluded)
    versions = judged[judged["probability"] >= _VERSION].groupby(level=0)["candidate"].agg(frozenset)
    judged = judged.assign(versions=versions).dropna(subset="versions")
    return passages.merge(judged, on=["row", "start", "end", "candidate"])


def _best(judged: pd.DataFrame) -> pd.DataFrame:
    ordered = judged.sort_values("log_ratio", ascending=False, kind="stable")
    return ordered[~ordered.index.duplicated()].sort_index()


def _aligned(catalogue: Catalogue, regions: pd.DataFrame, seeds: pd.DataFrame) -> pd.DataFrame:
    """Within each region, the passage that matches its candidate, and runs into the middle of the seed's window."""
    cut, rows = with_cuts(catalogue, regions)
    view, found = cut.view(np.append(rows, regions["candidate"])), []
    for row, region, seed in zip(rows, regions.itertuples(), seeds.itertuples(), strict=True):
        middle = seed.start - region.start + HOP, seed.end - region.start - HOP
        if passage := matching_passage(view, row, region.candidate, (min(middle), max(middle))):
            start, end = region.start + passage.start, min(region.start + passage.end, region.end)
            if end - start >= _SHORTEST:
                theirs = passage.candidate_start, passage.candidate_end
                found.append((region.row, region.candidate, round(start, 1), round(end, 1), *theirs))
    columns = ["row", *COLUMNS[1:-1]]
    return pd.DataFrame(found, columns=columns).astype({"row": int, "candidate": int})


@dataclass
class _Line:
    """One performance: passages that run into each other, and are of one work."""

    passages: pd.DataFrame

    @property
    def versions(self) -> frozenset[int]:
        """Those of its surest passage, since one that runs into the next work has that work's too."""
        return self.passages["versions"][self.passages["log_ratio"].idxmax()]

    def takes(self, passage: pd.Series) -> bool:
        own = self.passages
        is_near = passage["start"] - _PAUSE < own["end"].max() and own["start"].min() < passage["end"] + _PAUSE
        return is_near and bool(passage["versions"] & self.versions)

    def overlap(self, passage: pd.Series) -> float:
        """The share of the passage that lies within it."""
        shared = min(passage["end"], self.passages["end"].max()) - max(passage["start"], self.passages["start"].min())
        return float(max(shared, 0) / (passage["end"] - passage["start"]))

    def row(self) -> dict:
        own = self.passages
        candidate = own.groupby("candidate")["log_ratio"].sum().idxmax()
        its = own[own["candidate"] == candidate]
        times = {"start": own["start"].min(), "end": own["end"].max()}
        times |= {"candidate_start": its["candidate_start"].min(), "candidate_end": its["candidate_end"].max()}
        return {"candidate": candidate, **times, "probability": own["probability"].max()}


def _join_passages(passages: pd.DataFrame) -> list[dict]:
    """One recording's believed passages as a line for each performance, in order of time."""
    lines: list[_Line] = []
    believed = passages[passages["probability"] >= _BELIEVED].sort_values("log_ratio", ascending=False, kind="stable")
    for label, passage in believed.iterrows():
        own = [line for line in lines if line.takes(passage) and not _is_parted(line, passage, lines)]
        own = [line for line in own if line.versions & own[0].versions]
        lines = [line for line in lines if not any(line is other for other in own)]
        if own or all(line.overlap(passage) < 0.5 for line in lines):
            lines.append(_Line(pd.concat([believed.loc[[label]], *(line.passages for line in own)])))
    rows = sorted((line.row() for line in lines), key=lambda row: row["start"])
    for before, after in itertools.pairwise(rows):
        if after["start"] < before["end"] < after["end"]:  # one work at a time
            before["end"] = after["start"] = (before["end"] + after["start"]) / 2
    return rows


def _is_parted(line: _Line, passage: pd.Series, lines: list[_Line]) -> bool:
    """Whether another work is played between them."""
    gap = min(passage["end"], line.passages["end"].max()), max(passage["start"], line.passages["start"].min())
    between = pd.Series({"start": gap[0], "end": gap[1]})
    return gap[1] > gap[0] and any(not other.takes(passage) and other.overlap(between) > 0.5 for other in lines)
