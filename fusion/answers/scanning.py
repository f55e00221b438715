"""Finds the works in a long recording, one piece of it at a time. ``spotting.py`` searches each piece."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from coverfuse.answers.confirming import LogRatios, confirmed_log_ratios
from coverfuse.answers.lines import join_passages
from coverfuse.answers.spotting import ACCEPTED_PROBABILITY, spot_passages
from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.errors import InputError, UnreadableFileError, some
from coverfuse.features.collection import has_any
from coverfuse.features.decoding import RATE, decode_in_pieces, seconds_of
from coverfuse.features.spans import FileSpan, audio_of
from coverfuse.io.schema import FILES, SIDES, UNREADABLE
from coverfuse.retrieval.cutting import WINDOW_SECONDS, cuttable, durations
from coverfuse.retrieval.extraction import admit, extract
from coverfuse.retrieval.queries import refuse_unreadable
from coverfuse.retrieval.requests import report_skipped
from coverfuse.retrieval.selection import Selection
from coverfuse.runtime.workers import progress

_TIMES = ["start", "end", "candidate_start", "candidate_end"]
COLUMNS = [*SIDES, *_TIMES, "probability"]
PIECE = 600  # seconds of audio that are held and heard at once
# A piece is a row of tracks, with these columns besides.
_RECORDING = "@recording"  # the number of its recording
_OFFSET = "@offset"  # the second of the recording at which it starts


def scan(catalogue: Catalogue, recordings: pd.DataFrame, log_ratios_of: LogRatios) -> pd.DataFrame:
    """Return a line for each performance of a catalogue's work in the ``recordings``, with ids."""
    modalities = [modality for modality in cuttable(catalogue.modalities) if catalogue.index.has(modality.name)]
    if not modalities:
        raise InputError("scanning needs a catalogue with audio, chroma, lyrics or phonemes: titles tell no time")
    has_sound = has_any(recordings, FILES)
    if not has_sound.all():
        raise InputError(f"the recordings {some(recordings['id'][~has_sound])} have no audio or chroma")

    causes: dict[int, str] = {}  # by recording, why it cannot be read
    pieces = _pieces_of(recordings, causes)
    pieces_at_once = max(2, catalogue.resources.workers.width)
    confirmed = functools.partial(confirmed_log_ratios, log_ratios_of)
    passages = []
    total_seconds = sum(seconds_of(audio_of(recording)) for recording in recordings.to_dict("records"))
    with progress(round(total_seconds), "scanning", "s") as bar:
        while len(batch := pd.DataFrame(itertools.islice(pieces, pieces_at_once))):
            index = admit(catalogue.index, "the index", batch, modalities, catalogue.resources)
            selection = Selection(modalities, [])
            with_pieces = extract(index, batch.assign(role="query"), selection, catalogue.resources, quiet=True)
            causes |= {batch[_RECORDING][place]: cause for place, cause in with_pieces.extracted.skipped.items()}
            rows = with_pieces.indexed + np.arange(len(batch))
            own_tracks = _own_tracks(with_pieces, recordings, batch[_RECORDING])
            passages.append(_in_recordings(spot_passages(with_pieces, rows, confirmed, own_tracks), batch, rows[0]))
            bar.update(round(np.minimum(durations(with_pieces, rows), PIECE).sum()))

    report_skipped(causes)
    lines = _lines(passages, recordings, catalogue)
    lines.attrs[UNREADABLE] = {recordings["id"].iloc[number]: causes[number] for number in sorted(causes)}
    if lines.empty:
        refuse_unreadable(lines.attrs[UNREADABLE], len(recordings))
    return lines


def _pieces_of(recordings: pd.DataFrame, causes: dict[int, str]) -> Iterator[dict]:
    """Yield each recording's cells; a long one's as overlapping waveforms. What cannot be read goes into ``causes``."""
    has_chroma = has_any(recordings, ("chroma",))
    without_text = recordings.drop(columns=["phonemes", "lyrics"], errors="ignore")  # supplied text has no times
    for number, cells in enumerate(without_text.to_dict("records")):
        piece = cells | {_RECORDING: number, _OFFSET: 0.0}
        audio = audio_of(cells)
        if audio is None or has_chroma[number] or 0 < seconds_of(audio) <= PIECE + WINDOW_SECONDS:
            yield piece
            continue
        try:
            for place, samples in enumerate(decode_in_pieces(audio, PIECE * RATE, WINDOW_SECONDS * RATE)):
                yield piece | {"audio": samples, _OFFSET: float(place * PIECE)}
        except UnreadableFileError as error:
            causes[number] = str(error)


def _own_tracks(with_pieces: Catalogue, recordings: pd.DataFrame, numbers: pd.Series) -> Pairs:
    """Pair each piece with the catalogue's tracks that name its very audio, so that no track is found in itself."""
    segments = with_pieces.index.segments
    pairs = []
    for place, recording in enumerate(recordings.iloc[numbers].to_dict("records")):
        audio = audio_of(recording)
        if not isinstance(audio, str | FileSpan):
            continue
        rows = segments.rows_with("audio", pd.Series([recording["audio"]]))
        is_same = [audio_of(track) == audio for track in segments.tracks(rows).to_dict("records")]
        pairs.append(Pairs.product(np.array([with_pieces.indexed + place]), rows[np.array(is_same, bool)]))
    return Pairs.union(pairs)


def _in_recordings(passages: pd.DataFrame, pieces: pd.DataFrame, first_row: int) -> pd.DataFrame:
    """Give passages of ``pieces`` their recording's number as ``query``, and times from that recording's start."""
    places = passages["row"].to_numpy(int) - first_row
    offsets = pieces[_OFFSET].to_numpy()[places]
    times = {name: passages[name] + offsets for name in ("start", "middle", "end")}
    return passages.assign(query=pieces[_RECORDING].to_numpy()[places], **times)


def _lines(batches: list[pd.DataFrame], recordings: pd.DataFrame, catalogue: Catalogue) -> pd.DataFrame:
    """Join the likely passages into lines, and give those ids."""
    passages = pd.concat(batches, ignore_index=True) if batches else pd.DataFrame(columns=COLUMNS)
    accepted = passages[passages["probability"] >= ACCEPTED_PROBABILITY]
    records = [
        line | {"query": number}
        for number, of_recording in accepted.groupby("query")
        for line in join_passages(of_recording)
    ]
    lines = pd.DataFrame(records, columns=COLUMNS).astype(dict.fromkeys(COLUMNS, float) | dict.fromkeys(SIDES, int))
    ids = {"query": recordings["id"].array[lines["query"]], "candidate": catalogue.ids.array[lines["candidate"]]}
    return lines.round(dict.fromkeys(_TIMES, 1)).assign(**ids)
