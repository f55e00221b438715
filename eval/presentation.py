"""A table of results as people read it: in a terminal, in Markdown, in LaTeX and in the report."""

import pandas as pd


def readable(results: pd.DataFrame) -> pd.DataFrame:
    """The columns worth reading, as text under their usual names."""

    def shown(column: str, form: str = "{:.3f}") -> pd.Series:
        return results[column].map(form.format, na_action="ignore").fillna("").astype(str)

    table = {"System": results["name"]}
    if "slice" in results:
        table["Slice"] = results["slice"]
    table |= {"MAP": shown("map"), "95% interval": shown("map_low") + " to " + shown("map_high")}
    if "p_value" in results:
        table |= {"Change": shown("map_change", "{:+.3f}"), "p (Holm)": shown("p_value")}
    if "shapley" in results:
        table["Shapley"] = shown("shapley")
    table |= {"MR1": shown("mr1", "{:.2f}"), "MRR": shown("mrr"), "P@1": shown("p@1"), "P@10": shown("p@10")}
    table["MAP@10"] = shown("map@10")
    table |= {f"R{column.removeprefix('recall')}": shown(column) for column in results if column.startswith("recall@")}
    return pd.DataFrame(table | {"nDCG": shown("ndcg"), "Queries": shown("queries", "{}")})


def notes(results: pd.DataFrame) -> list[str]:
    """What a reader must know about the lists behind the first row."""
    first, lines = results.iloc[0], []
    if first["listed"] < 1:
        lines.append(f"The lists hold {first['listed']:.1%} of the covers; the rest count as never found.")
    if missed := results["queries_without_hit"].max():
        lines.append(
            f"Up to {missed} queries list no cover. MR1 gives each the rank expected if the unlisted tracks "
            "followed in random order."
        )
    if first.get("seen_in_training"):
        lines.append(f"{first['seen_in_training']} queries are left out, as their works were seen in training.")
    return lines
