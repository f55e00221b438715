"""Writes the pages of evidence that can be seen and heard: on a pair, on a scan and on groups."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.naming import names_of
from coverfuse.features.spans import audio_of
from coverfuse.io.atomic import replacing
from coverfuse.io.schema import UNREADABLE
from coverfuse.models.folders import user_path
from coverfuse.retrieval.cutting import durations

_MOST_PLAYED = 60  # lines or tracks. Each adds 0.1 to 0.25 MB to a page.
# What a page of groups plays of each track.
_SAMPLE_START_SECONDS = 20
_SAMPLE_SECONDS = 15


def is_page(output: str | Path | None) -> bool:
    return output is not None and Path(output).suffix.lower() == ".html"


def write_evidence(
    output: Any, pair: dict[str, Any], similarity: np.ndarray | None, catalogue: Catalogue, rows: tuple[int, int]
) -> None:
    """Write the page of two ``rows``. ``pair`` is what ``compare`` says of them."""
    tracks = catalogue.extracted.tracks
    passages = pd.DataFrame(pair["passages"], columns=["start", "end", "candidate_start", "candidate_end"])
    passages[["query", "candidate"]] = tracks["id"].iloc[list(rows)].tolist()
    sounds = [
        _sounds(tracks, passages[["query", "start", "end"]]),
        _sounds(tracks, passages[["candidate", "candidate_start", "candidate_end"]]),
    ]
    seconds = catalogue.resident.seconds[list(rows)].clip(1)
    # A page may be shared, so it names a file's folder only where both files have one name.
    first, second = Path(pair["query"]), Path(pair["candidate"])
    kept_parts = 2 if first.name == second.name else 1
    names = {"query": Path(*first.parts[-kept_parts:]), "candidate": Path(*second.parts[-kept_parts:])}
    _write(output, "evidence", pair=pair | names, alignment=similarity, seconds=seconds, sounds=sounds)


def write_timeline(output: Any, lines: pd.DataFrame, recordings: pd.DataFrame, catalogue: Catalogue) -> None:
    """Write the page of a scan's ``lines``."""
    from coverfuse.features.decoding import seconds_of

    causes = _causes_without_paths(lines, recordings)
    candidates = catalogue.tracks(catalogue.index.segments.rows_with("id", lines["candidate"]))
    played = lines.nlargest(_MOST_PLAYED, "probability")
    lines = lines.assign(
        name=lines["candidate"].map(names_of(candidates)),
        sound=_sounds(recordings, played[["query", "start", "end"]]),
        candidate_sound=_sounds(candidates, played[["candidate", "candidate_start", "candidate_end"]]),
    )
    sections = []
    for recording, name in zip(recordings.to_dict("records"), names_of(recordings), strict=True):
        its_lines = lines[lines["query"] == recording["id"]]
        seconds = max(seconds_of(audio_of(recording)), *its_lines["end"], 1)
        cause = causes.get(recording["id"])
        sections.append({"name": name, "seconds": seconds, "lines": its_lines.to_dict("records"), "error": cause})
    _write(output, "timeline", recordings=sections)


def write_groups(output: Any, groups: pd.DataFrame, catalogue: Catalogue) -> None:
    """Write the page of the ``groups`` among a catalogue's tracks."""
    rows = np.flatnonzero(catalogue.is_candidate)
    tracks = catalogue.tracks(rows)
    names = names_of(tracks)
    causes = _causes_without_paths(groups, tracks)
    is_grouped = groups["group"].duplicated(keep=False)

    played = groups[is_grouped].sort_values("group", kind="stable")[:_MOST_PLAYED][["id"]]
    seconds = pd.Series(durations(catalogue, rows), tracks["id"])[played["id"]].to_numpy()
    starts = (seconds - _SAMPLE_START_SECONDS - _SAMPLE_SECONDS).clip(0, _SAMPLE_START_SECONDS)
    sounds = _sounds(tracks, played.assign(start=starts, end=starts + _SAMPLE_SECONDS))

    table = groups.assign(name=groups["id"].map(names), original=groups["duplicate_of"].map(names), sound=sounds)
    works = [work.to_dict("records") for _, work in table[is_grouped].groupby("group", sort=False)]
    alone = table.loc[~is_grouped & ~table["id"].isin(list(causes)), "name"].tolist()
    unreadable = {names[track]: cause for track, cause in causes.items()}
    _write(output, "groups", works=sorted(works, key=len, reverse=True), alone=alone, unreadable=unreadable)


def _causes_without_paths(result: pd.DataFrame, tracks: pd.DataFrame) -> dict[str, str]:
    """Return, by id, why a result's unreadable tracks cannot be read, with nothing of the user's folders."""
    causes = dict(result.attrs[UNREADABLE])
    for track in tracks[tracks["id"].isin(list(causes))].to_dict("records"):
        for column in ("audio", "chroma"):
            causes[track["id"]] = causes[track["id"]].removeprefix(f"{track.get(column)}: ")
    return causes


def _sounds(tracks: pd.DataFrame, spans: pd.DataFrame) -> pd.Series:
    """Return an MP3 excerpt for each span: an id, a start and an end. Each track is decoded once."""
    from coverfuse.features.excerpts import excerpts

    played = tracks[tracks["id"].isin(spans.iloc[:, 0])]
    audio = {track["id"]: audio_of(track) for track in played.to_dict("records")}
    sounds: dict[int, bytes | None] = {}
    for track, its_spans in spans.groupby(spans.columns[0]):
        times = its_spans.iloc[:, 1:].to_numpy().tolist()
        sounds.update(zip(its_spans.index, excerpts(audio.get(track), times), strict=True))
    return pd.Series(sounds, dtype=object)


def _write(output: str | Path, template: str, **values: Any) -> None:
    from coverfuse.eval.html import render

    with replacing(user_path(output)) as temporary:
        temporary.write_text(render(template, **values), encoding="utf-8", errors="replace")
