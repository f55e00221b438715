"""Results on standard output."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from coverfuse.eval import wording

if TYPE_CHECKING:
    import pandas as pd

    from coverfuse.ranking.ranker import Ranker

_LIKELY, _MOST_LINES = 0.5, 50
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # a title must not steer the terminal
Arguments = Mapping[str, Any]  # of the function that gave the result


def say(text: str) -> None:
    print(_CONTROLS.sub(" ", text))


def show_json(table: "pd.DataFrame") -> None:
    from coverfuse.io.writing import json_lines

    print(json_lines(table) if len(table) else "", end="")


def show_table(table: "pd.DataFrame") -> None:
    table, is_text = table.replace(_CONTROLS, " ", regex=True), all(table.dtypes == "str")
    print(table.to_markdown(index=False, tablefmt="simple", floatfmt=".3f", disable_numparse=is_text))


def show_results(results: "pd.DataFrame", arguments: Arguments) -> None:
    from coverfuse.eval.presentation import check_metrics, notes, readable

    metrics = check_metrics(arguments.get("metrics") or (), arguments.get("k", 100))
    if "query" in results:
        show_table(results.filter(["name", "query", *metrics]) if metrics else results)
        return
    show_table(readable(results, metrics).astype("str"))
    for note in notes(results):
        say(note)


def show_ranker(ranker: "Ranker", arguments: Arguments) -> None:
    show_results(ranker.report_, arguments)
    shares = (f"{name} {share:.0%}" for name, share in ranker.feature_importances_[:8].items())
    say(f"The features that matter most: {', '.join(shares)}.")


def show_extracted(table: "pd.DataFrame", _: Arguments) -> None:
    counts = (f"{name.removeprefix('has_')} {count}" for name, count in table.filter(like="has_").sum().items())
    say(f"{len(table)} tracks: {', '.join(counts)}; {table['error'].notna().sum()} skipped")


def show_statuses(table: "pd.DataFrame", _: Arguments) -> None:
    say(", ".join(f"{count} {status}" for status, count in table["status"].value_counts().items()))


def show_covers(run: "pd.DataFrame", arguments: Arguments) -> None:
    """The likely pairs, each once."""
    import pandas as pd

    likely = run[run["probability"] >= (arguments.get("precision") or _LIKELY)]
    if arguments.get("queries") is None:
        likely = likely.sort_values("probability", ascending=False, kind="stable")
    swapped = likely["query"] > likely["candidate"]
    sides = {
        "a": likely["query"].mask(swapped, likely["candidate"]),
        "b": likely["candidate"].mask(swapped, likely["query"]),
    }
    likely = likely[~pd.DataFrame(sides).duplicated()]
    if likely.empty:
        say(
            "No likely covers."
            + (f" The best pair has a probability of {run['probability'].max():.2f}." if len(run) else "")
        )
        return
    shown = _named(likely[:_MOST_LINES], arguments)
    table = {
        "Track": shown["query"],
        "Likely cover": shown["candidate"],
        "Probability": shown["probability"].map("{:.2f}".format),
    }
    show_table(pd.DataFrame(table).astype("str"))
    if len(likely) > _MOST_LINES:
        say(f"and {len(likely) - _MOST_LINES:,} more pairs: -o FILE writes them all, and `group` sorts them into works")


def show_lines(lines: "pd.DataFrame", arguments: Arguments) -> None:
    import pandas as pd

    if lines.empty:
        say("No work of the catalogue was found.")
        return
    named = _named(lines, arguments)
    table = {
        "Recording": named["query"],
        "When": list(map(wording.span, lines["start"], lines["end"])),
        "Work": named["candidate"],
        "Where in it": list(map(wording.span, lines["candidate_start"], lines["candidate_end"])),
        "Probability": lines["probability"].map("{:.2f}".format),
    }
    show_table(pd.DataFrame(table).astype("str"))


def show_groups(groups: "pd.DataFrame", arguments: Arguments) -> None:
    from coverfuse.data.naming import find_names

    shared = groups[groups["group"].duplicated(keep=False)]
    if shared.empty:
        say(f"No two of the {len(groups)} tracks are of one work.")
        return
    names = find_names(shared["id"], arguments["tracks"], arguments.get("columns")).set_axis(shared["id"])
    works = [work for _, work in shared.groupby("group", sort=False)]
    for number, work in enumerate(works[:_MOST_LINES], 1):
        for place, (track, original) in enumerate(zip(work["id"], work["duplicate_of"], strict=True)):
            copy = f", a copy of {names[original]}" if isinstance(original, str) else ""
            say(f"{'' if place else f'{number}.':<4}{names[track]}{copy}")
    more = f" -o FILE writes those past the first {_MOST_LINES}." if len(works) > _MOST_LINES else ""
    say(f"Works with several tracks: {len(works):,}. Tracks that stand alone: {len(groups) - len(shared):,}.{more}")


def show_verdict(run: "pd.DataFrame", _: Arguments) -> None:
    pair = run.iloc[0].to_dict()
    say(f"{pair['verdict']} (probability {pair['probability']:.3f})")
    for own in pair["passages"]:
        ours, theirs = (
            wording.span(own["start"], own["end"]),
            wording.span(own["candidate_start"], own["candidate_end"]),
        )
        say(f"{ours} of the first matches {theirs} of the second, in {wording.what_matches(own)}.")
    for line in wording.in_words(pair):
        say(line)


def _named(pairs: "pd.DataFrame", arguments: Arguments) -> "pd.DataFrame":
    """With titles or file names for ids."""
    from coverfuse.data.naming import find_names

    tracks, queries, columns = (arguments.get(name) for name in ("tracks", "queries", "columns"))
    asking = find_names(pairs["query"], queries, columns)
    asking = asking.mask(asking == pairs["query"], find_names(pairs["query"], tracks, columns))
    return pairs.assign(query=asking, candidate=find_names(pairs["candidate"], tracks, columns))
