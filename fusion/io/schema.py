"""The columns of tracks, pair tables, candidates tables and runs. Each is declared here, once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TrackColumn:
    """A column of the tracks table.

    Attributes:
        aliases: Other names under which a user's table may have it.
        content: Whether it is part of what modalities compare, unlike an id or a label.
        longest: The limit on its text, in characters.
    """

    name: str
    kind: Literal["text", "file", "number", "flag"] = "text"
    aliases: tuple[str, ...] = ()
    content: bool = False
    longest: int = 2_000

    @property
    def is_one_line(self) -> bool:
        return self.longest == TrackColumn.longest


TRACK_COLUMNS = (
    TrackColumn("id", aliases=("track_id", "perf_id", "version_id")),
    TrackColumn("work", aliases=("work_id", "set_id", "clique", "clique_id")),
    TrackColumn("dataset"),
    TrackColumn("role"),
    TrackColumn("audio", "file", aliases=("path", "file", "audio_path"), content=True),
    TrackColumn("audio_rate", "number"),
    TrackColumn("audio_start", "number", content=True),
    TrackColumn("audio_end", "number", content=True),
    TrackColumn("chroma", "file", content=True),
    TrackColumn("chroma_rate", "number"),
    TrackColumn("lyrics", content=True, longest=100_000),
    TrackColumn("phonemes", content=True, longest=200_000),
    TrackColumn("title", aliases=("perf_title", "track_title"), content=True),
    TrackColumn("video_title", content=True),
    TrackColumn("artist", aliases=("performer", "perf_artist"), content=True),
    TrackColumn("channel", content=True),
    TrackColumn("description", content=True, longest=20_000),
    TrackColumn("keywords", content=True, longest=20_000),
    TrackColumn("language"),
    TrackColumn("instrumental", "flag"),
)
CONTENT = tuple(column.name for column in TRACK_COLUMNS if column.content)
FILES = tuple(column.name for column in TRACK_COLUMNS if column.kind == "file")  # a path, or an array in its place
TITLES = ("title", "video_title")
FINGERPRINT = "@fingerprint"  # of an indexed track's cells and files
ORDER = "@order"  # what an indexed track is shuffled by
SEEN = "@seen"  # whether the lists that came with a track say that a model was trained on it
SUGGESTED = "@suggested"  # an indexed track's columns that came from a file's name, folder or tags, and were not typed
PENDING = "@pending"  # the modalities that wait for an indexed track's files: new ones, and those lost to damage
# The columns that no modality sees.
HIDDEN = (
    "id",
    "work",
    "dataset",
    "role",
    FINGERPRINT,
    ORDER,
    SEEN,
    SUGGESTED,
    PENDING,
    *(f"@{name}" for name in FILES),
)

# Among the ``attrs`` of a run, of a scan's lines and of groups: by id, why each unreadable query could not be read.
UNREADABLE = "unreadable"

# A pair table's roles, and the names that other systems give them.
SIDES = ("query", "candidate")
PAIR_ONLY = (*SIDES, "label", "rank", "score")
PAIR_ROLES = (*PAIR_ONLY, "work")
ROLES = tuple(dict.fromkeys([*PAIR_ROLES, *(column.name for column in TRACK_COLUMNS)]))  # what --column can name
PAIR_ALIASES = {
    "query": "query_id queryid qid q_id q reference reference_id reference_yt_id ref ref_id query_yt_id query_track "
    "source src id1 id_1 id_a track1 track_1 track_a song1 song_a".split(),
    "candidate": "candidate_id candidateid cand cand_id cid doc docno docid doc_id document corpus_id corpusid "
    "candidate_yt_id yt_id "
    "candidate_track target target_id dst id2 id_2 id_b track2 track_2 track_b song2 song_b reference "
    "reference_id".split(),
    "work": "work_id set_id clique clique_id group group_id query_work".split(),
    "rank": ["position"],
}

# A candidates table has ``modality.feature`` columns. What is derived from a feature or a modality follows an ``@``:
# the inputs that ranking/derived.py declares, and these two, which no ranker reads.
COHORT = "cohort"  # in an index, a feature's scores against the cohort
SHARE = "share"  # in a run, a modality's share of the score


def digest_column(column: str) -> str:
    """Name the column in which an index keeps the hash of a track's file, which outlasts the file."""
    return f"@{column}"


def feature_column(modality: str, feature: str) -> str:
    return f"{modality}.{feature}"


def derived_column(owner: str, kind: str) -> str:
    """Name the column of this kind that belongs to a feature's column or to a modality."""
    return f"{owner}@{kind}"


def summary_column(modality: str) -> str:
    return derived_column(modality, "summary")


def kind_of(column: str) -> str:
    """Return what follows the ``@`` of a derived column; nothing for any other column."""
    return column.partition("@")[2]


def is_derived(column: str) -> bool:
    return "@" in column


def is_feature(column: str) -> bool:
    return "." in column and not is_derived(column)


def split_column(column: str) -> tuple[str, str]:
    """Return a column's modality and its feature, which is empty if it has none."""
    modality, _, feature = column.partition("@")[0].partition(".")
    return modality, feature


def modality_of(column: str) -> str:
    return split_column(column)[0]


def joint_owner(*modalities: str) -> str:
    """Name the owner of a column that needs several modalities, such as ``audio+phonemes``."""
    return "+".join(modalities)


def owners_of(column: str) -> list[str]:
    return modality_of(column).split("+")


def features_of(columns: Iterable[str], modality: str | None = None) -> list[str]:
    """Return the feature columns of a table, or those of one modality."""
    return [column for column in columns if is_feature(column) and modality in (None, modality_of(column))]


def modalities_of(columns: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(modality_of, features_of(columns))))
