"""Pages of evidence that can be seen and heard: on a pair, on a scan and on groups."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.naming import names_of
from coverfuse.io.atomic import replacing
from coverfuse.models.folders import user_path
from coverfuse.retrieval.cutting import durations

_MOST_PLAYED = 60  # lines or tracks: each adds 0.1 to 0.25 MB
_OF_A_TRACK = 20, 35  # the seconds that a group's page plays


def is_page(output: str | Path | None) -> bool:
    return output is not None and Path(output).suffix.lower() == ".html"


def write_evidence(
    output: Any, pair: dict[str, Any], similarity: np.ndarray | None, catalogue: Catalogue, rows: tuple[int, int]
) -> None:
    """Write the page of two ``rows``. ``pair`` is what ``compare`` says of them."""
    from coverfuse.features.excerpts import excerpts

    view, passages = catalogue.resident, pair["passages"]
    sounds = [
        excerpts(
            catalogue.extracted.tracks["audio"].iloc[row],
            [(own[f"{side}start"], own[f"{side}end"]) for own in passages],
        )
        for row, side in zip(rows, ("", "candidate_"), strict=True)
    ]
    seconds = durations(catalogue, view.rows)[list(rows)].clip(1)
    first, second = Path(pair["query"]), Path(pair["candidate"])
    kept = 1 + (first.name == second.name)  # a page is shared, and need not tell of its maker's folders
    pair = pair | {"query": Path(*first.parts[-kept:]), "candidate": Path(*second.parts[-kept:])}
    _write(output, "evidence", pair=pair, alignment=similarity, seconds=seconds, sounds=sounds)


def write_timeline(output: Any, lines: pd.DataFrame, recordings: pd.DataFrame, catalogue: Catalogue) -> None:
    from coverfuse.features.decoding import seconds_of

    tracks = catalogue.tracks(catalogue.index.segments.rows_with("id", lines["candidate"]))
    played = lines.nlargest(_MOST_PLAYED, "probability")
    lines = lines.assign(
        name=lines["candidate"].map(names_of(tracks)),
        sound=_sounds(recordings, played[["query", "start", "end"]]),
        candidate_sound=_sounds(tracks, played[["candidate", "candidate_start", "candidate_end"]]),
    )
    scanned = []
    for track, name in zip(recordings.to_dict("records"), names_of(recordings), strict=True):
        own = lines[lines["query"] == track["id"]]
        seconds = max(seconds_of(track.get("audio")), *own["end"], 1)
        scanned.append({"name": name, "seconds": seconds, "lines": own.to_dict("records")})
    _write(output, "timeline", recordings=scanned)


def write_groups(output: Any, groups: pd.DataFrame, catalogue: Catalogue) -> None:
    rows = np.flatnonzero(catalogue.offered)
    tracks, is_shared = catalogue.tracks(rows), groups["group"].duplicated(keep=False)
    names, seconds = names_of(tracks), pd.Series(durations(catalogue, rows), tracks["id"])
    played = groups[is_shared].sort_values("group", kind="stable")[:_MOST_PLAYED][["id"]]
    starts = (played["id"].map(seconds) - _OF_A_TRACK[1]).clip(0, _OF_A_TRACK[0])
    sounds = _sounds(tracks, played.assign(start=starts, end=starts + np.ptp(_OF_A_TRACK)))
    table = groups.assign(name=groups["id"].map(names), original=groups["duplicate_of"].map(names), sound=sounds)
    works = [own.to_dict("records") for _, own in table[is_shared].groupby("group", sort=False)]
    _write(output, "groups", works=sorted(works, key=len, reverse=True), alone=table.loc[~is_shared, "name"].tolist())


def _sounds(tracks: pd.DataFrame, spans: pd.DataFrame) -> pd.Series:
    """An excerpt for each span: an id, a start and an end. Each track is decoded once."""
    from coverfuse.features.excerpts import excerpts

    audio = tracks.set_index("id").get("audio", {})
    sounds: dict[int, bytes | None] = {}
    for track, own in spans.groupby(spans.columns[0]):
        sounds.update(zip(own.index, excerpts(audio.get(track), own.iloc[:, 1:].to_numpy().tolist()), strict=True))
    return pd.Series(sounds, dtype=object)


def _write(output: str | Path, template: str, **values: Any) -> None:
    from coverfuse.eval.html import render

    with replacing(user_path(output)) as temporary:
        temporary.write_text(render(template, **values), encoding="utf-8", errors="replace")
