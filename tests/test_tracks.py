"""Tracks tables, folders and data sets."""

import io
import json
import os
import shutil
import unicodedata

import h5py
import numpy as np
import pandas as pd
import pytest
from conftest import make_chroma

import coverfuse
from coverfuse import InputError, load_tracks
from coverfuse.synthetic.performance import write_performance
from coverfuse.synthetic.songbook import SONGS, Song

CLEAN = "id,work,title,chroma,chroma_rate\n007,1,NA,a.npy,2.5\n7,01,None,b.npy,2.5\n"


def load(tmp_path, text):
    (tmp_path / "tracks.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_tracks(tmp_path / "tracks.csv")


def test_text_stays_text_and_paths_are_relative_to_the_table(tmp_path):
    table = load(tmp_path, CLEAN)
    assert table[["id", "work", "title"]].to_numpy().tolist() == [["007", "1", "NA"], ["7", "01", "None"]]
    assert table["chroma"][0] == str(tmp_path / "a.npy")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("2.5", "2,5"),
        CLEAN.replace(",", ", "),
        "sep=,\nMy songs, 2026\n\n" + CLEAN.replace("\n7", "\n\n,,,,\n7"),
        CLEAN.replace("id,work,title,chroma,chroma_rate", "ID,Work,Title ,Chroma,Chroma Rate"),
        CLEAN.replace("\n", ",,\n"),
        f"```csv\n{CLEAN}Total,2,,,5\n```\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, saved):
    pd.testing.assert_frame_equal(load(tmp_path, saved), load(tmp_path, CLEAN))


def test_parquet_and_dataframes_agree(tmp_path):
    table = load(tmp_path, CLEAN)
    table.to_parquet(tmp_path / "tracks.parquet")
    pd.testing.assert_frame_equal(load_tracks(tmp_path / "tracks.parquet"), table)
    pd.testing.assert_frame_equal(load_tracks(table.set_index("id")), table)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("name,work\na,b\n", "no 'id' column"),
        ("id,title\na,x\n\na,y\n", "row 4: id 'a' is there twice"),
        ("id,title\na,x\n,y\n", "row 3: id is empty"),
        ("id,title\na,x,y\n", "row 2: 3 cells"),
        ("id,chroma\na,a.npy\n", "row 2: chroma needs a chroma_rate"),
        ('id,chroma,chroma_rate\na,a.npy,"2,153"\n', "row 2: chroma_rate '2,153' is not a plain number"),
        ("id,instrumental\na,maybe\n", "row 2: instrumental 'maybe' is neither yes nor no"),
        ("id,phonemes\na,HH AH0 L OW1\n", "is not IPA"),
        ("id,lyrics\na," + "la " * 40000, "row 2: lyrics is longer than the limit"),
        ("id,title\na,été\n".encode("cp1252"), "not UTF-8"),
        ("id,title\n", "no rows"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named(tmp_path, saved, message):
    with pytest.raises(InputError, match=rf"tracks\.csv.*{message}"):
        load(tmp_path, saved)


def test_file_names_are_titles_only_where_folders_give_no_labels(songs):
    labelled, loose = load_tracks(songs), load_tracks(songs / "work0")
    assert labelled[["id", "work"]].iloc[0].tolist() == ["work0/take0", "work0"]
    assert "title" not in labelled
    assert loose["title"].tolist() == ["take0", "take1"]
    assert "work" not in loose


def test_file_names_of_any_kind(tmp_path, songs):
    for name in (b"caf\xe9.flac", b"http:-x.FLAC", b"http:-x.wav", b"._hidden.flac"):
        shutil.copy(songs / "work0/take0.flac", tmp_path / os.fsdecode(name))
    heard = coverfuse.extract(tmp_path, modalities="audio")
    assert heard["id"].tolist() == ["caf\ufffd", "http:-x.FLAC", "http:-x.wav"]
    assert heard["has_audio"].all()


def test_covers80_counts_only_its_lists_and_has_no_titles(tmp_path, songs):
    root = tmp_path / "covers32k"
    for number in (1, 2):
        names = [f"Work_{work}/artist{number}+Album+01-Work_{work}" for work in range(4)]
        for work, name in enumerate(names):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(songs / f"work{work}/take{number - 1}.flac", root / f"{name}.mp3")
        (root / f"list{number}.list").write_text("\n".join(names))
    (root / "Work_0" / "stray.mp3").touch()
    table = load_tracks(tmp_path)
    assert len(table) == 8
    assert not {"title", "artist"} & set(table)
    run = coverfuse.rank(tmp_path, subset="lists", modalities="audio")
    assert len(run) == 16
    assert run["query"].str.contains("artist1").all()
    assert run["candidate"].str.contains("artist2").all()


@pytest.mark.parametrize("feature", ["hpcp", "crema", "cens", "single_files"])
def test_da_tacos(tmp_path, feature):
    metadata, end = {}, "" if feature == "single_files" else f"_{feature}"
    for work, versions in enumerate([3, 3, 2, 1]):
        for version in range(versions):
            about = {"perf_title": f"P{work}{version}", "work_title": "Secret", "work_artist": "Secret"}
            about["instrumental"] = "Yes" if work == 1 else "No"
            metadata.setdefault(f"W_{work}", {})[f"P_{work}{version}"] = about
            folder = tmp_path / f"da-tacos_benchmark_subset_{feature}" / f"W_{work}{end}"
            folder.mkdir(parents=True, exist_ok=True)
            chroma = make_chroma(work, version).repeat(40, 0)
            with h5py.File(folder / f"P_{work}{version}{end}.h5", "w") as file:
                file[{"cens": "chroma_cens", "single_files": "hpcp"}.get(feature, feature)] = (
                    chroma.T if feature == "crema" else chroma
                )
    (tmp_path / "da-tacos_metadata").mkdir()
    (tmp_path / "da-tacos_metadata/da-tacos_benchmark_subset_metadata.json").write_text(json.dumps(metadata))

    assert not load_tracks(tmp_path).isin(["Secret"]).any(axis=None)
    run = coverfuse.rank(tmp_path, modalities="audio")
    assert "P_30" in set(run["candidate"]) - set(run["query"])  # a noise track
    results = [coverfuse.evaluate(run, tmp_path, subset=subset).iloc[0] for subset in (None, "vocal", "instrumental")]
    assert [(result["queries"], result["map"]) for result in results] == [(8, 1), (5, 1), (3, 1)]


def test_shs100k_lists(tmp_path):
    (tmp_path / "SHS100K-TEST").write_text("5\t0\n5\t1\n")
    (tmp_path / "list").write_text(
        '4\t0\tOther\tX\turl\tTrue\n5\t0\t"Dusk\tAnn\turl\tTrue\n5\t1\tDusk\tBob\turl\tTrue\n'
    )
    table = load_tracks(tmp_path)
    assert table[["id", "work", "title", "dataset"]].to_numpy().tolist() == [
        ["5_0", "5", '"Dusk', "shs100k"],
        ["5_1", "5", "Dusk", "shs100k"],
    ]


def test_synthetic_sinhala_originals_query_their_covers(tmp_path):
    lines = {
        "සඳ": ["සඳ එළිය ගලා එයි නිල් අහසේ", "මගේ හිත ඔබ ළඟ නැවතිලා"],
        "ගඟ": ["ගඟ දිගේ ඔරුව පාවෙනවා", "කුරුල්ලෝ උදේ ගී කියනවා"],
        "වැස්ස": ["වැස්ස වහිනවා කුඹුරු යායට", "පුංචි දරුවෝ පාසල් දුවනවා"],
    }
    folder = tmp_path / "sinhala-covers"
    for work, (title, words) in enumerate(lines.items()):
        song = Song(title, "si", tuple(zip(words, (notes for _, notes in SONGS[work].lines), strict=True)))
        for seed, name in enumerate(["Original", "cover 1", "cover 2"]):
            write_performance(folder / title / f"{name}.flac", song, seed)
    run = coverfuse.rank(folder, modalities="phonemes")
    assert set(run["query"]) == {f"{title}/Original" for title in lines}
    assert not run["candidate"].str.contains("Original").any()
    assert coverfuse.evaluate(run, folder)["map@10"][0] == 1


def test_the_title_stress_tests():
    table = pd.DataFrame({"id": list("abcd"), "work": list("wwwx"), "title": ["Dusk", "DUSK", "Abend", "Dusk"]})
    table = table.assign(artist=list("ABCD"), title_generated=[None, None, None, "Dusk photography\ntips"])
    assert load_tracks(table, subset="distinct-titles")["id"].tolist() == ["a", "c", "d"]
    hard = load_tracks(table, subset="hard-negatives").query("role == 'candidate'")
    assert hard["title"].tolist() == ["A - Dusk", "DUSK - B", "C - Abend", "Dusk photography tips"]
    assert np.array_equal(hard["work"].isna(), [False, False, False, True])


def test_workbooks_json_and_other_encodings_read_as_the_csv_does(tmp_path):
    clean, cells = load(tmp_path, CLEAN), pd.read_csv(io.StringIO(CLEAN), dtype=str, keep_default_na=False)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["my songs"]}).to_excel(book, sheet_name="Notes", index=False)
        cells.astype({"chroma_rate": float}).to_excel(book, sheet_name="Songs", index=False, startrow=2)
    cells.to_csv(tmp_path / "t.txt", sep="\t", index=False, encoding="utf-16")
    cells.to_csv(tmp_path / "t.csv.gz", index=False)
    cells.to_json(tmp_path / "t.json", orient="records")
    cells.to_json(tmp_path / "t.jsonl.gz", orient="records", lines=True)
    cells.set_index("id").to_json(tmp_path / "t.by-id.json", orient="index")
    for file in tmp_path.glob("t.*"):
        pd.testing.assert_frame_equal(load_tracks(file), clean)


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("column", ["video_title", "lyrics"])
@pytest.mark.parametrize("later", ['Green 12" mix', "Green"])
def test_a_stray_quote_is_named_and_takes_no_rows(tmp_path, separator, column, later):
    rows = [
        ("id", "work", column),
        ("z", "0", "Dusk"),
        ("a", "1", '"Bell - live'),
        ("b", "1", "Bell"),
        ("c", "2", later),
    ]
    with pytest.raises(InputError, match="row 3: a quote is left open"):
        load(tmp_path, "\n".join(map(separator.join, rows)))


def test_quoted_lyrics_may_have_lines_commas_and_quotes(tmp_path):
    table = load(tmp_path, 'id,lyrics,title\na,"oh, my,\nsay ""no"", no, no\nend",x\nb,12" mix\n')
    assert table["lyrics"].tolist() == ['oh, my,\nsay "no", no, no\nend', '12" mix']


def test_columns_can_be_named(tmp_path):
    (tmp_path / "t.csv").write_text("Song No,MSD id,id,Name\n1,TRA,0,Bell\n1,TRB,0,Bell\n")
    columns = {"id": "msd id", "work": "Song No", "title": "name", "score": "votes"}
    assert load_tracks(tmp_path / "t.csv", columns=columns)[["id", "work", "title"]].iloc[1].tolist() == [
        "TRB",
        "1",
        "Bell",
    ]
    run = pd.DataFrame({"query": ["TRA", "TRB"], "candidate": ["TRB", "TRA"], "votes": 3})
    assert coverfuse.evaluate(run, tmp_path / "t.csv", columns=columns, similarity="votes")["map"][0] == 1
    with pytest.raises(InputError, match="no column 'msd'"):
        load_tracks(tmp_path / "t.csv", columns={"id": "msd"})


def test_two_data_sets_do_not_share_a_work(tmp_path):
    assert load(tmp_path, "id,work,dataset\na,1,A\nb,1,A\nc,1,B\nd,2,B\n")["work"].tolist() == [
        "A/1",
        "A/1",
        "B/1",
        "2",
    ]


def copies(songs, folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(songs / "work0/take0.flac", folder / name)
    return folder


def test_a_library_has_titles_and_no_labels(songs, tmp_path):
    names = [".38 Special/Hits/Caught Up.flac", "Ann/First/...Baby.flac", "Ann/Single.flac", ".Trashes/501/Old.flac"]
    table = load_tracks(copies(songs, tmp_path, *names))
    assert sorted(table["title"]) == ["...Baby", "Caught Up", "Single"]
    assert "work" not in table


def test_subfolders_are_said_to_be_works(songs, caplog):
    coverfuse.evaluate({"work0/take0": {"work0/take1": 1}}, songs)
    assert caplog.text.count("the 4 subfolders of") == 1


@pytest.mark.parametrize("names", [["Dawn (Original Mix).flac"], ["a/Dawn (Original Mix).flac", "a/Dusk.flac"]])
def test_a_folder_of_sinhala_songs_is_not_the_data_set(songs, tmp_path, names):
    assert "role" not in load_tracks(copies(songs, tmp_path / "Sinhala songs", *names))


def test_paths_with_a_tilde_or_composed_accents(songs, tmp_path):
    copies(songs, tmp_path, unicodedata.normalize("NFD", "Bébé/Été.flac"))
    with pytest.warns(coverfuse.SkippedFileWarning, match="~song.mp3: No such file"):
        heard = coverfuse.extract(load(tmp_path, "id,audio\na,Bébé/Été.flac\nb,~song.mp3\n"), modalities="audio")
    assert heard["has_audio"].tolist() == [True, False]


def test_discogs_vi(tmp_path):
    versions = [{"version_id": f"V-{n}", "track_title": "Bell", "youtube_id": f"video{n}"} for n in range(4)]
    (file := tmp_path / "Discogs-VI-YT-light.json.test").write_text(
        json.dumps({"C-0": versions[:2], "C-1": versions[2:]})
    )
    assert load_tracks(file)[["id", "work", "title"]].iloc[2].tolist() == ["V-2", "C-1", "Bell"]
    by_video = {f"vi/video{n}": [n // 2, 1 - n // 2] for n in range(4)}
    assert coverfuse.evaluate([by_video], file)["map"][0] == 1


def test_shs100k2_has_its_lists_in_meta(tmp_path):
    for name in ("meta", "2dfm", "youtube_hpcp_npy"):
        (tmp_path / name).mkdir()
    (tmp_path / "meta/SHS100K-TEST").write_text("5\t0\n5\t1\n")
    for name in ("5_0", "5_1"):
        np.save(tmp_path / "youtube_hpcp_npy" / name, make_chroma(0, 0))
        np.save(tmp_path / "2dfm" / name, np.zeros(900))
    table = load_tracks(tmp_path)
    assert table["chroma"].str.contains("hpcp").all()
    assert table["chroma_rate"].tolist() == pytest.approx([2.153] * 2, abs=1e-3)
