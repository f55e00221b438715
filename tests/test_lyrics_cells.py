"""A ``lyrics`` cell that holds timed text, or a path."""

import pandas as pd
import pytest

import coverfuse
from coverfuse import InputError, load_tracks

WORDS = "the river runs\nby stone & tree\n99\nthe river runs"
SRT = """1
00:00:01,000 --> 00:00:02,000
<i>the river runs</i>
by stone & tree

2
00:00:03,000 --> 00:00:04,000 X1:10 X2:20
99

3
00:00:05,000 --> 00:00:06,000
{\\an8}the river runs
"""
FORMATS = {
    "a.txt": WORDS,
    "a.srt": SRT,
    "windows.SRT": "\ufeff" + SRT.replace("\n", "\r\n"),
    "a.vtt": """WEBVTT
Kind: captions

STYLE
::cue { color: red }

verse-one
00:01.000 --> 00:02.000 align:start position:0%
<v Ann>the river runs
by stone &amp; tree

NOTE checked
by ear

verse-two
00:03.000 --> 01:00:04.000
99
the river runs
""",
    "rolling.vtt": """WEBVTT

00:00:01.000 --> 00:00:02.000
the<00:00:01.200><c> river</c><00:00:01.400><c> runs</c>

00:00:02.000 --> 00:00:03.000
the river runs
by stone &amp; tree

00:00:03.000 --> 00:00:04.000
by stone &amp; tree
99

00:00:04.000 --> 00:00:05.000
99
the river runs
""",
    "whisper.txt": "".join(f"[00:0{n}.000 --> 00:0{n + 1}.000]  {line}\n" for n, line in enumerate(WORDS.split("\n"))),
    "a.sbv": "".join(f"0:00:0{n}.000,0:00:0{n + 1}.000\n{line}\n\n" for n, line in enumerate(WORDS.split("\n"))),
    "a.ass": """[Script Info]
Title: Made with an editor

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:05.00,0:00:06.00,Default,,0,0,0,,99\\Nthe river runs
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,check the timing
Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\\k20}the {\\k30}river runs\\Nby stone & tree
Dialogue: 1,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\\blur2}the river runs\\Nby stone & tree
""",
    "a.ttml": '<tt xmlns="http://www.w3.org/ns/ttml"><body><div><p begin="00:00:01.000" end="00:00:02.000">'
    "the river runs<br/>by stone &amp; tree<br/>99<br/>the river runs</p></div></body></tt>",
    "a.lrc": """[ar:Ann Lee]
[00:01.00][00:09.00]the river runs
[00:03.00]<00:03.00>by <00:03.50>stone & tree
[00:03.00]par la pierre et l'arbre
[00:04.00]
99
""",
    "unsynchronised.lrc": "".join(f"[00:00.00]{line}\n" for line in WORDS.split("\n")),
}


def lyrics_of(cell):
    return load_tracks(pd.DataFrame({"id": ["a"], "lyrics": [cell]}))["lyrics"][0]


@pytest.mark.parametrize("name", FORMATS)
def test_a_cell_or_its_file_gives_the_words(tmp_path, name):
    (tmp_path / "words").mkdir()
    (tmp_path / "words" / name).write_bytes(FORMATS[name].encode())
    table = pd.DataFrame({"id": list("abcd"), "lyrics": [FORMATS[name], f"words/{name}", f"words\\{name}", None]})
    table.to_csv(tmp_path / "tracks.csv", index=False)
    assert load_tracks(tmp_path)["lyrics"].fillna("").tolist() == [WORDS, WORDS, WORDS, ""]


@pytest.mark.parametrize("newline", ["\r", "\r\n", "\r\r\n"])
@pytest.mark.parametrize("name", ["a.vtt", "a.srt", "a.lrc", "a.ass"])
def test_line_ends_and_kinds_of_space_make_no_difference(name, newline):
    assert lyrics_of(FORMATS[name].replace("\n", newline).replace("river runs", "river\xa0runs")) == WORDS


def test_subtitles_that_lost_their_line_breaks():
    assert lyrics_of(" ".join(SRT.split())).split() == WORDS.split()


@pytest.mark.parametrize(
    "text", ["at 3:15 --> home", "Ann: wake at 6:30\n\n\n[Chorus]\nand/or <3", "N/A", "send me a txt", "so...ass"]
)
def test_plain_words_stay_as_they_are(text):
    assert lyrics_of(text) == text


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("lyrics/gone song.lrc", r"gone song\.lrc: cannot be read \(No such file"),
        ("song.docx", "cannot be read as lyrics"),
        ("https://lyrics.invalid/song", "is a URL"),
        ('<tt xmlns="http://www.w3.org/ns/ttml"><body>', "cannot be read as TTML"),
    ],
)
def test_what_gives_no_words_is_named(cell, message):
    with pytest.raises(InputError, match=f"row 1: lyrics: .*{message}"):
        lyrics_of(cell)


def test_unrelated_songs_with_the_same_times_share_nothing():
    other = (
        SRT.replace("the river runs", "my lamp burns low").replace("by stone & tree", "all winter").replace("99", "")
    )
    scores = coverfuse.score(pd.DataFrame({"id": ["a", "b"], "lyrics": [SRT, other]}), modalities="lyrics")
    assert scores["lyrics.wer"].tolist() == [0, 0]
