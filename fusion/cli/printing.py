"""Prints results on standard output."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from coverfuse.errors import UNPRINTABLE, printable
from coverfuse.eval import wording
from coverfuse.io.schema import UNREADABLE

if TYPE_CHECKING:
    import pandas as pd

    from coverfuse.ranking.ranker import Ranker

_LIKELY = 0.5  # the probability from which a pair is printed
_MOST_LINES = 50
_MOST_FEATURES = 8
Arguments = Mapping[str, Any]  # of the function that gave the result


def show_line(text: str) -> None:
    print(printable(text))


def show_json(table: "pd.DataFrame") -> None:
    """Print an object for each row. An unreadable query has an ``error``, in its row or in an added one."""
    from coverfuse.io.writing import json_lines

    causes = table.attrs.get(UNREADABLE, {})
    if causes and "id" in table:
        table = table.assign(error=table["id"].map(causes).map(printable, na_action="ignore"))
    if len(table):
        print(json_lines(table), end="")
    if causes and "query" in table:
        show_unreadable_json(causes, "query", list(table))


def show_unreadable_json(causes: Mapping[str, str], id_column: str, columns: list[str] | None = None) -> None:
    """Print an object for each unreadable query, with its id, its ``error``, and null in the other ``columns``."""
    import pandas as pd

    table = pd.DataFrame({id_column: list(causes)}).reindex(columns=columns)
    show_json(table.assign(error=list(map(printable, causes.values()))))


def show_table(table: "pd.DataFrame") -> None:
    is_text = all(table.dtypes == "str")
    table = table.astype(dict.fromkeys(table.select_dtypes("str"), object)).replace(UNPRINTABLE, " ", regex=True)
    table = table.rename(columns=printable)
    print(table.to_markdown(index=False, tablefmt="simple", floatfmt=".3f", disable_numparse=is_text))


def show_results(results: "pd.DataFrame", arguments: Arguments) -> None:
    from coverfuse.eval.presentation import notes, parse_metrics, readable

    metrics = parse_metrics(arguments.get("metrics") or (), arguments.get("k", 100))
    if "query" in results:
        show_table(results.filter(["name", "query", *metrics]) if metrics else results)
        return
    show_table(readable(results, metrics).astype("str"))
    for note in notes(results):
        show_line(note)


def show_ranker(ranker: "Ranker", arguments: Arguments) -> None:
    show_results(ranker.report_, arguments)
    shares = (f"{name} {share:.0%}" for name, share in ranker.feature_importances_[:_MOST_FEATURES].items())
    show_line(f"The features that matter most: {', '.join(shares)}.")


def show_extracted(table: "pd.DataFrame", _: Arguments) -> None:
    counts = (f"{name.removeprefix('has_')} {count}" for name, count in table.filter(like="has_").sum().items())
    show_line(f"{len(table)} tracks: {', '.join(counts)}; {table['error'].notna().sum()} skipped")


def show_statuses(table: "pd.DataFrame", _: Arguments) -> None:
    show_line(", ".join(f"{count} {status}" for status, count in table["status"].value_counts().items()))


def show_covers(run: "pd.DataFrame", arguments: Arguments) -> None:
    """Print the likely pairs of a run, each once."""
    import pandas as pd

    likely = run[run["probability"] >= (arguments.get("precision") or _LIKELY)]
    if arguments.get("queries") is None:
        likely = likely.sort_values("probability", ascending=False, kind="stable")
    likely = _each_pair_once(likely)
    if likely.empty:
        best = f" The best pair has a probability of {run['probability'].max():.2f}." if len(run) else ""
        show_line(f"No likely covers{_among_readable(run)}.{best}")
    else:
        shown = _with_names(likely[:_MOST_LINES], arguments)
        table = {
            "Track": shown["query"],
            "Likely cover": shown["candidate"],
            "Probability": shown["probability"].map("{:.2f}".format),
        }
        show_table(pd.DataFrame(table).astype("str"))
    if len(likely) > _MOST_LINES:
        more = len(likely) - _MOST_LINES
        show_line(f"and {more:,} more pairs: -o FILE writes them all, and `group` sorts them into works")
    _show_unreadable(run)


def show_lines(lines: "pd.DataFrame", arguments: Arguments) -> None:
    """Print the performances that a scan found."""
    import pandas as pd

    if lines.empty:
        show_line(f"No work of the catalogue was found{_among_readable(lines)}.")
    else:
        named = _with_names(lines, arguments)
        table = {
            "Recording": named["query"],
            "When": list(map(wording.span, lines["start"], lines["end"])),
            "Work": named["candidate"],
            "Where in it": list(map(wording.span, lines["candidate_start"], lines["candidate_end"])),
            "Probability": lines["probability"].map("{:.2f}".format),
        }
        show_table(pd.DataFrame(table).astype("str"))
    _show_unreadable(lines)


def show_groups(groups: "pd.DataFrame", arguments: Arguments) -> None:
    """Print the works that have several tracks."""
    from coverfuse.data.naming import find_names

    readable_count = len(groups) - len(groups.attrs.get(UNREADABLE, {}))
    grouped = groups[groups["group"].duplicated(keep=False)]
    if grouped.empty:
        show_line(f"No two of the {readable_count} tracks are of one work.")
        _show_unreadable(groups)
        return
    names = find_names(grouped["id"], arguments["tracks"], arguments.get("columns")).set_axis(grouped["id"])
    works = [work for _, work in grouped.groupby("group", sort=False)]
    for number, work in enumerate(works[:_MOST_LINES], 1):
        for place, (track, original) in enumerate(zip(work["id"], work["duplicate_of"], strict=True)):
            label = "" if place else f"{number}."
            copy = f", a copy of {names[original]}" if isinstance(original, str) else ""
            show_line(f"{label:<4}{names[track]}{copy}")
    alone = readable_count - len(grouped)
    more = f" -o FILE writes those past the first {_MOST_LINES}." if len(works) > _MOST_LINES else ""
    show_line(f"Works with several tracks: {len(works):,}. Tracks that stand alone: {alone:,}.{more}")
    _show_unreadable(groups)


def show_verdict(run: "pd.DataFrame", _: Arguments) -> None:
    """Print what ``compare`` found."""
    pair = run.iloc[0].to_dict()
    show_line(f"{pair['verdict']} (probability {pair['probability']:.3f})")
    for passage in pair["passages"]:
        first = wording.span(passage["start"], passage["end"])
        second = wording.span(passage["candidate_start"], passage["candidate_end"])
        show_line(f"{first} of the first matches {second} of the second, in {wording.what_matches(passage)}.")
    for sentence in wording.in_words(pair):
        show_line(sentence)


def _show_unreadable(result: "pd.DataFrame") -> None:
    causes = list(result.attrs.get(UNREADABLE, {}).values())
    for cause in causes[:_MOST_LINES]:
        show_line(f"Not searched: {cause}")
    if len(causes) > _MOST_LINES:
        show_line(f"and {len(causes) - _MOST_LINES:,} more that cannot be read: --json lists them all")


def _among_readable(result: "pd.DataFrame") -> str:
    """Return the words that keep an empty answer from speaking for unreadable queries."""
    return " for the queries that could be read" if result.attrs.get(UNREADABLE) else ""


def _each_pair_once(pairs: "pd.DataFrame") -> "pd.DataFrame":
    """Drop each pair that an earlier row has the other way round."""
    import pandas as pd

    is_swapped = pairs["query"] > pairs["candidate"]
    lower = pairs["query"].mask(is_swapped, pairs["candidate"])
    higher = pairs["candidate"].mask(is_swapped, pairs["query"])
    return pairs[~pd.DataFrame({"lower": lower, "higher": higher}).duplicated()]


def _with_names(pairs: "pd.DataFrame", arguments: Arguments) -> "pd.DataFrame":
    """Return the pairs with titles or file names in place of ids."""
    from coverfuse.data.naming import find_names

    tracks = arguments.get("tracks")
    columns = arguments.get("columns")
    query_names = find_names(pairs["query"], arguments.get("queries"), columns)
    query_names = query_names.mask(query_names == pairs["query"], find_names(pairs["query"], tracks, columns))
    return pairs.assign(query=query_names, candidate=find_names(pairs["candidate"], tracks, columns))
