"""Media files as people have them: streams, damage, endings, tags, spans, cue sheets and playlists. All synthetic."""

import codecs
import io
import os
import shutil
import struct
import subprocess
import sys
import tracemalloc

import av
import espeakng_loader
import numpy as np
import pandas as pd
import pytest
import soundfile
from av.stream import Disposition
from scipy.signal import correlate

import coverfuse
from coverfuse import InputError, SkippedFileWarning, load_tracks
from coverfuse.errors import UnreadableFileError
from coverfuse.features import containers, decoding
from coverfuse.features.arrays import digest, hash_file
from coverfuse.features.collection import Recording
from coverfuse.features.decoding import RATE, decode, decode_in_pieces, seconds_of
from coverfuse.features.excerpts import excerpts
from coverfuse.features.metadata.file_names import named_by_file
from coverfuse.features.metadata.tags import choose_title
from coverfuse.features.spans import FileSpan, audio_of
from coverfuse.features.text import espeak
from coverfuse.synthetic.performance import perform
from coverfuse.synthetic.songbook import SONGS


def tone(hertz, seconds=1, rate=RATE):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def noise(seconds):
    """Noise below about 2 kHz, which lossy codecs keep well."""
    white = np.random.default_rng(0).normal(0, 0.2, seconds * RATE)
    return np.convolve(white, np.ones(8) / 8, "same").astype(np.float32)


def pitch(samples):
    return round(np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples), -1)


def write(path, codec, *signals, container=None, rate=48000, bit_rate=None, dispositions=(), tags=None):
    """Encode each signal, which is at ``RATE``, as a stream of one file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container) as file:
        file.metadata.update(tags or {})
        streams = [file.add_stream(codec, rate, layout="stereo", options={"strict": "experimental"}) for _ in signals]
        for stream, disposition in zip(streams, dispositions, strict=False):
            stream.disposition = disposition
            stream.metadata["title"] = "Stereo"
        for stream in streams:
            stream.codec_context.bit_rate = bit_rate or 128_000
        for stream, signal in zip(streams, signals, strict=True):
            for start in range(0, len(signal), RATE):
                frame = av.AudioFrame.from_ndarray(np.tile(signal[start : start + RATE], (2, 1)), "fltp", "stereo")
                frame.sample_rate = RATE
                frame.pts = start
                file.mux(stream.encode(frame))
            file.mux(stream.encode(None))
    return path


def save(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE)
    return path


@pytest.mark.parametrize(
    ("ending", "dispositions", "hertz"),
    [
        ("mkv", (0, Disposition.default), 660),
        ("mp4", (0, Disposition.default), 660),
        ("mkv", (Disposition.default | Disposition.comment, Disposition.default), 660),
        ("ts", (Disposition.visual_impaired, 0), 660),
        ("mkv", (Disposition.default, Disposition.default), 440),
    ],
)
def test_the_default_stream_is_heard(tmp_path, ending, dispositions, hertz):
    video = write(tmp_path / f"Dusk.{ending}", "aac", tone(440), tone(660), dispositions=dispositions)
    assert pitch(decode(video)) == hertz
    assert load_tracks(video)["title"][0] == "Dusk"  # and not the stream's name


def test_a_guessed_length_is_not_trusted(tmp_path, monkeypatch):
    song = write(tmp_path / "a.aac", "aac", np.r_[np.zeros(3 * RATE, np.float32), noise(7)], container="adts")
    monkeypatch.setattr(decoding, "LONGEST_HOURS", 30 / 3600)
    with av.open(str(song)) as file:
        assert file.duration / av.time_base > 60
    assert len(decode(song)) / RATE == pytest.approx(10, abs=0.1)
    assert seconds_of(str(song)) == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("stated_seconds", [1, 100 * 3600])
def test_the_limit_goes_by_the_samples_whatever_a_header_states(tmp_path, monkeypatch, stated_seconds):
    song = save(tmp_path / "a.flac", tone(440, 20))
    data = bytearray(song.read_bytes())
    fields = int.from_bytes(data[18:26]) >> 36 << 36  # STREAMINFO ends in the number of samples
    data[18:26] = (fields | stated_seconds * RATE).to_bytes(8)
    song.write_bytes(data)
    assert len(decode(song)) == 20 * RATE
    assert seconds_of(song) == pytest.approx(20, abs=0.01)
    monkeypatch.setattr(decoding, "LONGEST_HOURS", 10 / 3600)
    with pytest.raises(UnreadableFileError, match="longer than the limit"):
        decode(song)


def test_a_file_far_past_the_limit_is_refused_without_being_held_but_its_spans_are_read(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(5 * 3600 * 100), 100)
    tracemalloc.start()
    with pytest.raises(UnreadableFileError, match="limit of 4 hours"):
        decode(tmp_path / "long.wav")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6
    assert len(decode(FileSpan(tmp_path / "long.wav", 5 * 3600 - 10))) == 10 * RATE


@pytest.mark.parametrize(
    ("codec", "container"),
    [("ac3", "ac3"), ("eac3", "eac3"), ("aac", "adts"), ("aac", "latm"), ("mp2", "mpegts"), ("libmp3lame", "mp3")],
)
def test_the_rest_of_a_damaged_file_is_read(tmp_path, codec, container):
    clean = write(tmp_path / "clean", codec, noise(4), container=container).read_bytes()
    random = np.random.default_rng(0)
    for start in random.integers(len(clean) * 0.8, size=12):
        (tmp_path / "damaged").write_bytes(clean[:start] + random.bytes(512) + clean[start + 512 :])
        samples = decode(tmp_path / "damaged")
        assert len(samples) / RATE == pytest.approx(4, abs=0.5)
        assert np.abs(samples).max() < 6


def test_a_folder_has_every_ending_and_counts_what_it_passes_over(tmp_path, caplog):
    kinds = {"m4v": "mp4", "m4b": "mp4", "ts": "mpegts", "M2TS": "mpegts", "3gp": "3gp", "mp2": "mp2", "vob": "vob"}
    kinds |= {"wmv": "asf", "ogv": "ogg", "tta": "tta", "au": "au", "nut": "nut", "mp3.part": "mp3"}
    codecs_by_container = {"mp2": "mp2", "vob": "ac3", "asf": "wmav2", "ogg": "libopus", "tta": "tta"}
    codecs_by_container |= {"au": "pcm_s16be", "mp3": "libmp3lame"}
    for number, (ending, container) in enumerate(kinds.items()):
        codec = codecs_by_container.get(container, "aac")
        write(tmp_path / f"{number:02}.{ending}", codec, tone(440), container=container)
    (tmp_path / "player.ts").write_text("export const volume: number = 11;\n")
    (tmp_path / "wide.ts").write_text("export {};\n", "utf-16")
    (tmp_path / "cover.jpg").write_bytes(b"\xff\xd8\xff\xe0" + bytes(100))
    (tmp_path / "bought.m4p").write_bytes(bytes(100))
    tracks = load_tracks(tmp_path)
    assert tracks["id"].tolist() == [f"{number:02}" for number in range(12)]
    assert [pitch(decode(file)) for file in tracks["audio"]] == [440] * 12
    assert "passed over 2 media files with an ending that is not read: '12.mp3.part', 'bought.m4p'" in caplog.text


@pytest.mark.parametrize(
    ("ending", "codec"),
    [
        ("flac", "flac"),
        ("wav", "pcm_s16le"),
        ("wv", "wavpack"),
        ("mp3", "libmp3lame"),
        ("m4a", "aac"),
        ("opus", "libopus"),
        ("mka", "flac"),
        ("ts", "mp2"),
    ],
)
def test_a_span_is_that_stretch_of_the_whole(tmp_path, ending, codec):
    album = write(tmp_path / f"a.{ending}", codec, noise(8))
    whole = decode(album)
    for start in (0.5, 5.32):
        span = FileSpan(album, start, start + 2)
        samples = decode(span)
        assert len(samples) == 2 * RATE
        assert correlate(whole, samples, "valid").argmax() / RATE == pytest.approx(start, abs=0.002)
        assert seconds_of(span) == pytest.approx(2)
        assert np.array_equal(np.concatenate(list(decode_in_pieces(span, RATE, 0))), samples)
    assert seconds_of(FileSpan(album, 6, 60)) == pytest.approx(2, abs=0.1)
    with pytest.raises(UnreadableFileError, match="no audio in it from 9 s on"):
        decode(FileSpan(album, 9))


def test_a_span_of_a_chained_ogg_counts_from_the_first_link(tmp_path):
    links = [write(tmp_path / f"{hertz}.ogg", "libopus", tone(hertz, 4)).read_bytes() for hertz in (440, 660)]
    (tmp_path / "both.ogg").write_bytes(b"".join(links))
    assert [pitch(decode(FileSpan(tmp_path / "both.ogg", start, start + 1))) for start in (2.5, 6)] == [440, 660]
    assert seconds_of(tmp_path / "both.ogg") == pytest.approx(8, abs=0.1)


def test_twelve_tracks_cost_little_more_than_their_album(tmp_path, monkeypatch):
    album = save(tmp_path / "album.flac", tone(440, 240))
    packets = []
    decode_packet = containers.decode_packet
    monkeypatch.setattr(containers, "decode_packet", lambda packet: packets.append(1) or decode_packet(packet))
    whole = decode(album)
    for_album = len(packets)
    tracks = [decode(FileSpan(album, start, start + 20)) for start in range(0, 240, 20)]
    assert len(packets) - for_album < 2 * for_album
    assert np.array_equal(np.concatenate(tracks), whole)


SHEET = """REM GENRE Folk
PERFORMER "Ann Lee"
TITLE "Evenings"
FILE "Evenings.wav" WAVE
  TRACK 01 AUDIO
    TITLE "Dusk"
    INDEX 01 00:00:00
  TRACK 02 AUDIO
    TITLE "The 12" Bell"
    PERFORMER "Bob Ray"
    INDEX 00 00:02:00
    INDEX 01 00:03:00
  TRACK 03 AUDIO
    INDEX 01 00:06:15
"""


@pytest.fixture
def album(tmp_path):
    """A folder with an album of three tones, and its sheet."""
    save(tmp_path / "Evenings.flac", np.r_[tone(440, 3), tone(550, 3.2), tone(660, 3)])
    (tmp_path / "sheet.cue").write_text(SHEET)
    return tmp_path


def cells(tracks, *columns):
    return tracks.reindex(columns=columns).astype(object).fillna("").to_numpy().tolist()


def pitches(tracks):
    return [pitch(Recording(track, set()).samples) for track in tracks.to_dict("records")]


@pytest.mark.parametrize("source", ["", "sheet.cue", "list.m3u"])
def test_an_album_is_its_tracks(album, source):
    (album / "list.m3u").write_text("sheet.cue\n")
    shutil.copy(album / "sheet.cue", album / "second sheet.cue")
    tracks = load_tracks(album / source)
    assert cells(tracks, "id", "title", "artist", "audio_start", "audio_end") == [
        ["Evenings#01", "Dusk", "Ann Lee", 0, 3],
        ["Evenings#02", 'The 12" Bell', "Bob Ray", 3, 6.2],
        ["Evenings#03", "", "Ann Lee", 6.2, ""],
    ]
    assert pitches(tracks) == [440, 550, 660]
    pd.testing.assert_frame_equal(load_tracks(tracks), tracks)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SHEET.replace("\n", "\r\n").encode(),
        SHEET.encode("utf-16"),
        SHEET.replace("Evenings.wav", "EVENINGS.FLAC").replace("  ", "\t").encode(),
        SHEET.replace("Evenings.wav", r"D:\Rips\evenings.ape").encode(),
        SHEET.replace('"Evenings.wav"', "Evenings.wav").replace("INDEX", "index").encode(),
        SHEET.replace("Evenings", "Вечера").encode("cp1251"),
    ],
    ids=range(6),
)
def test_a_sheet_as_rippers_leave_it(album, saved):
    clean = load_tracks(album)
    (album / "sheet.cue").write_bytes(saved)
    pd.testing.assert_frame_equal(load_tracks(album), clean)


def test_a_renamed_album_and_an_embedded_sheet(album):
    (album / "sheet.cue").unlink()
    (album / "Evenings.flac.cue").write_text(SHEET.replace("Evenings.wav", "CDImage.wav"))
    write(album / "Tagged.flac", "flac", decode(album / "Evenings.flac"), tags={"CUESHEET": SHEET})
    assert pitches(load_tracks(album)) == [440, 550, 660] * 2


def test_a_sheet_of_several_files(album):
    save(album / "Bonus.flac", tone(770))
    save(album / "side b/B.wav", np.r_[tone(880), tone(990)])
    (album / "sheet.cue").write_text(
        SHEET
        + 'TRACK 04 AUDIO\nTITLE "Dawn"\nINDEX 00 00:09:00\nFILE "bonus.wav" WAVE\nINDEX 01 00:00:00\n'
        + 'FILE "Side B\\b.wav" WAVE\nTRACK 05 AUDIO\nINDEX 01 00:00:00\nTRACK 06 AUDIO\nINDEX 01 00:01:00\n'
        + 'FILE "extras.bin" BINARY\nTRACK 07 MODE1/2352\nINDEX 01 00:00:00\n'
    )
    tracks = load_tracks(album / "sheet.cue")
    assert pitches(tracks) == [440, 550, 660, 770, 880, 990]
    assert cells(tracks[3:5], "id", "title", "audio_start") == [["Bonus", "Dawn", ""], ["side b/B#05", "", 0]]


def test_an_album_in_a_subfolder_is_no_work(album, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    shutil.copytree(album, library / "Evenings")
    assert "work" not in load_tracks(library)
    for name in ("Dusk/Dusk.flac", "Dusk/Dusk live.flac"):
        save(library / name, tone(440))
    assert cells(load_tracks(library), "work", "title")[:3] == [["Dusk", ""], ["Dusk", ""], ["", "Dusk"]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Evenings.wav", "Mornings.wav", "its FILE 'Mornings.wav' is not there"),
        ("00:06:15", "20:06:15", "Evenings.flac is too short"),
        ("00:06:15", "00:01:00", "track 3 does not start after track 2"),
        ("00:06:15", "6.2", "line 14: '01 6.2' is not of the form"),
        ("INDEX 01 00:03:00", "", "track 2 has no INDEX 01"),
    ],
)
def test_a_mistake_in_a_sheet_is_named(album, old, new, message):
    (album / "sheet.cue").write_text(SHEET.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_tracks(album / "sheet.cue")
    with pytest.warns(SkippedFileWarning, match=message):
        assert load_tracks(album)["id"].tolist() == ["Evenings"]


def test_spans_in_a_table(album):
    (album / "t.csv").write_text(
        "id,audio,audio_start,audio_end\na,Evenings.flac,,3\nb,Evenings.flac,0:03.5,0:00:06\nc,Evenings.flac,6.2,\n"
        "Total,,9.7,9\n"
    )
    tracks = load_tracks(album / "t.csv")
    assert cells(tracks, "audio_start", "audio_end") == [["", 3], [3.5, 6], [6.2, ""]]
    waveforms = load_tracks(tracks.assign(audio=[(decode(album / "Evenings.flac"), RATE)] * 3))
    assert pitches(tracks) == pitches(load_tracks(waveforms)) == [440, 550, 660]
    (played,) = excerpts(audio_of(tracks.iloc[1]), [(1, 30)])
    (album / "played.mp3").write_bytes(played)
    assert pitch(decode(album / "played.mp3")) == 550
    assert seconds_of(album / "played.mp3") == pytest.approx(1.5, abs=0.1)
    for start, message in [(7, "is not after audio_start"), (-1, "is not a time in the file"), ("x", "is not a time")]:
        with pytest.raises(InputError, match=f"row 1: .*{message}"):
            load_tracks(tracks.assign(audio_start=start))


def test_an_albums_tracks_score_as_separate_files_do_and_are_stored_apart(tmp_path):
    songs = [np.resize(perform(song, 0, sung=False), 20 * RATE) for song in SONGS[:2]]
    save(tmp_path / "joined/album.flac", np.concatenate(songs))
    (tmp_path / "joined/album.cue").write_text(
        "FILE album.wav WAVE\nTRACK 01 AUDIO\nINDEX 01 00:00:00\nTRACK 02 AUDIO\nINDEX 01 00:20:00\n"
    )
    for number, song in enumerate(songs, 1):
        save(tmp_path / f"split/album#{number:02}.flac", song)
    cover = save(tmp_path / "cover.flac", perform(SONGS[0], 1, sung=False))

    def scores(folder):
        table = coverfuse.score(tmp_path / folder, queries=cover, modalities="audio", store=tmp_path / "store")
        return table.set_index("candidate")["audio.qmax"].sort_index().tolist()

    expected = scores("split")
    assert expected[0] > expected[1]
    assert scores("joined") == pytest.approx(expected)
    assert scores("joined") == pytest.approx(expected)  # now from the store
    key_without_a_span = digest((hash_file(cover), None))
    assert list((tmp_path / "store").rglob(key_without_a_span))


PLAYLISTS = {
    "m3u8": "\ufeff#EXTM3U\r\n#EXTINF:1,Dusk\r\n../music/01.flac\r\n\r\n../music/Été 1.flac\r\n../music/01.flac\r\n",
    "m3u": '#EXTINF:1 logo="a,b",Dusk\n..\\MUSIC\\01.FLAC\n#EXTINF:1,Été 1.flac\n../music/%C3%89t%C3%A9%201.flac\n',
    "pls": "[playlist]\nFile2={uri}\nFile1=../music/01.flac\nTitle1=Dusk\nNumberOfEntries=2\n",
    "xspf": '<?xml version="1.0" encoding="UTF-8"?><playlist xmlns="http://xspf.org/ns/0/"><title>Mine</title>'
    "<trackList><track><location>../music/01.flac</location><title>Dusk</title></track>"
    "<track><location>{uri}</location></track></trackList></playlist>",
    "wpl": '<?wpl version="1.0"?><smil><body><seq><media src="..\\music\\01.flac"/>'
    '<media src="..\\music\\Été 1.flac"/></seq></body></smil>',
    "asx": '<ASX><ENTRY><REF HREF="../music/01.flac"/></ENTRY><ENTRY><REF HREF="{uri}"/></ENTRY></ASX>',
}


@pytest.mark.parametrize("ending", PLAYLISTS)
def test_a_playlist_is_its_files(tmp_path, ending):
    files = [save(tmp_path / "music" / name, tone(440)) for name in ("01.flac", "Été 1.flac")]
    playlist = tmp_path / f"lists/mine.{ending}"
    playlist.parent.mkdir()
    playlist.write_bytes(PLAYLISTS[ending].format(uri=files[1].as_uri()).encode())
    first_title = "Dusk" if "Dusk" in PLAYLISTS[ending] else "01"
    assert cells(load_tracks(playlist), "id", "audio", "title") == [
        ["01", str(files[0]), first_title],
        ["Été 1", str(files[1]), "Été 1"],
    ]


@pytest.mark.parametrize(
    "entry", ["https://radio.invalid/a.mp3", "file://nas.invalid/a.mp3", r"\\nas.invalid\music\a.mp3", "mine.m3u"]
)
def test_a_playlist_names_local_files_only(tmp_path, monkeypatch, entry):
    opened = []
    monkeypatch.setattr(containers, "read_tags", lambda path: opened.append(path) or {})
    (tmp_path / "mine.m3u").write_text(f"{entry}\nDusk.flac\n")
    with pytest.warns(SkippedFileWarning, match=r"only local audio files .*(invalid|mine\.m3u)"):
        assert load_tracks(tmp_path / "mine.m3u")["id"].tolist() == ["Dusk"]
    assert opened == [tmp_path / "Dusk.flac"]
    (tmp_path / "mine.m3u").write_text(entry)
    with pytest.raises(InputError, match="only local audio files"):
        load_tracks(tmp_path / "mine.m3u")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n0.ts\n", "one HLS stream"),
        ("Été.mp3".encode("cp1252"), "not UTF-8"),
        (b"#EXTM3U\n", "names no file"),
        (b"<playlist><track>", "not well-formed XML"),
    ],
)
def test_a_mistake_in_a_playlist_is_named(tmp_path, saved, message):
    (tmp_path / "mine.m3u8").write_bytes(saved)
    with pytest.raises(InputError, match=message):
        load_tracks(tmp_path / "mine.m3u8")


def with_raw_title(path, title):
    """Write an MP3 or WAV file whose title is these bytes, with nothing to tell their encoding."""
    path.parent.mkdir(exist_ok=True)
    plain = io.BytesIO()
    soundfile.write(plain, tone(440), RATE, format=path.suffix[1:])
    if path.suffix == ".mp3":
        frame = b"TIT2" + struct.pack(">IHB", len(title) + 1, 0, 0) + title
        path.write_bytes(b"ID3\3\0\0" + struct.pack(">I", len(frame)) + frame + plain.getvalue())
    else:
        chunk = b"INFOINAM" + struct.pack("<I", 64) + title.ljust(64, b"\0")
        body = plain.getvalue()[8:] + b"LIST" + struct.pack("<I", len(chunk)) + chunk
        path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert containers.read_tags(path)["title"]
    return path


@pytest.mark.parametrize("ending", ["mp3", "wav"])
@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("Катюша", "cp1251"),
        ("Дом", "cp1251"),
        ("Я и ты", "koi8-r"),
        ("茉莉花", "gbk"),
        ("月亮代表我的心", "big5"),
        ("さくら", "shift_jis"),
        ("아리랑", "euc-kr"),
        ("Γιατί", "cp1253"),
    ],
)
def test_a_tag_in_an_unnamed_encoding_gives_way_to_the_name(tmp_path, ending, title, encoding):
    tracks = load_tracks(with_raw_title(tmp_path / f"{title}.{ending}", title.encode(encoding)))
    assert tracks["title"].tolist() == [title]
    assert named_by_file(tracks).all()  # so `compare` ignores it


def test_a_garbled_file_finds_its_cover_by_name_except_among_works(tmp_path):
    with_raw_title(tmp_path / "a/Подмосковные вечера.mp3", "Подмосковные вечера".encode("cp1251"))
    with_raw_title(tmp_path / "a/x.mp3", b"Podmoskovnye vechera")
    assert coverfuse.score(tmp_path / "a", modalities="metadata")["metadata.name"].tolist() == [1, 1]
    assert cells(load_tracks(tmp_path), "title") == [["Podmoskovnye vechera"], [""]]


@pytest.mark.parametrize(
    "tag",
    [
        *(
            "Track 01",
            "AudioTrack 3",
            "07",
            "Дорожка 5",
            "Titel 3",
            "トラック 2",
            "曲目 4",
            "Unknown Title",
            "Kappale 3",
        ),
        *("www.example.com", "Downloaded from Example.com", "[example.ru]", "@somechannel", "videoplayback"),
        *("??????", "???? (Live)", "CafÃ© del Mar", "РљР°С‚СЋС€Р°", "-", "x" * 3000),
    ],
    ids=lambda tag: ascii(tag[:20]),
)
def test_a_useless_tag_gives_way_to_a_good_name(tag):
    assert choose_title(tag, "Ann Lee - Paper Moon") == "Ann Lee - Paper Moon"


@pytest.mark.parametrize(
    ("tag", "name", "title"),
    [
        ("Paper Moon [www.example.com]", "01", "Paper Moon"),
        ("example.net - Paper Moon", None, "Paper Moon"),
        ("Song 2", "Ann Lee - Song 2", "Song 2"),
        ("Été", "Ann Lee - Ete", "Été"),
        ("Été", "track01", "Été"),
        ("Caf\ufffd del Mar", "01", "Caf\ufffd del Mar"),
        *((tag, "Ann Lee", tag) for tag in ("Sæþór og þú", "Катюша", "茉莉花", "Mr. Blue", "S.O.S.", "Why?", "සඳ එළිය")),
    ],
)
def test_a_good_tag_is_kept(tag, name, title):
    assert choose_title(tag, name) == title


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_names_with_backslashes_or_bytes_that_are_not_utf8(album):
    folder = album / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    shutil.copy(album / "Evenings.flac", folder / "AC\\DC.flac")
    shutil.copy(album / "Evenings.flac", folder / os.fsdecode(b"\xe9t\xe9.flac"))
    assert named_by_file(load_tracks(folder)).all()
    (folder / os.fsdecode(b"\xe9t\xe9.cue")).write_text(SHEET)
    assert pitches(load_tracks(folder))[1:] == [440, 550, 660]
    assert seconds_of(load_tracks(folder)["audio"][0]) == pytest.approx(9.2)


@pytest.mark.parametrize("can_link", [True, False])
def test_espeak_with_its_data_at_a_long_path(tmp_path, can_link):
    long_folder = tmp_path / ("é" * 90)
    shutil.copytree(espeakng_loader.get_data_path(), long_folder / "espeak-ng-data")
    script = f"""
import sys, pathlib, espeakng_loader
from coverfuse.features.text import espeak
def refuse(*arguments, **options): raise OSError
if not {can_link}: pathlib.Path.symlink_to = refuse
espeakng_loader.get_data_path = lambda: sys.argv[1]
print(ascii([espeak.to_ipa("paper moon", voice) for voice in ("en-us", "de")]))
"""
    command = [sys.executable, "-c", script, str(long_folder / "espeak-ng-data")]
    environment = os.environ | {"TMPDIR": str(long_folder)}
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
    assert printed.strip() == ascii([espeak.to_ipa("paper moon", voice) for voice in ("en-us", "de")])
    assert [path.name for path in long_folder.iterdir()] == ["espeak-ng-data"]
    assert (long_folder / "espeak-ng-data/phontab").exists()


def test_espeak_names_a_path_that_it_cannot_take(tmp_path, monkeypatch):
    monkeypatch.setattr(espeak, "_LONGEST_DATA_PATH", 5)
    with pytest.raises(InputError, match="the path is too long"):
        espeak._library.__wrapped__()
