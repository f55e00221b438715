"""Each kind of model trains, and its folder is accepted by the other commands."""

import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from conftest import WORDS, make_tracks
from safetensors.torch import load_file
from test_phonemes import tiny_phoneme_model

import coverfuse
from coverfuse import InputError
from coverfuse.features.metadata.cross_encoder import record
from coverfuse.finetuning.sung_windows import cut_windows
from coverfuse.finetuning.title_data import TitleData
from coverfuse.io.timed_lyrics import read_timed_lyrics
from coverfuse.models.layers import TimeConv
from coverfuse.models.training import loop
from coverfuse.models.training.loop import Schedule, fit
from coverfuse.models.training.text import _on_one_device
from coverfuse.models.training.xcover import sparse_cross_entropy
from coverfuse.synthetic.performance import write_performance
from coverfuse.synthetic.songbook import SONGS


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    def run(checkpoint, stop_after=99, signature="job"):
        torch.manual_seed(0)
        model, calls = torch.nn.Sequential(TimeConv(3, 3), torch.nn.BatchNorm2d(3), torch.nn.Dropout(0.2)), []

        def loss(generator):
            calls.append(1)
            if len(calls) > stop_after:
                raise KeyboardInterrupt
            x = torch.tensor(generator.normal(size=(4, 3, 1, 5))).float()
            return (model(x) - x).square().mean()

        fit(model, loss, lambda: 0, Schedule(20, checkpoint, signature, checks=4), rate=0.05)
        return model.state_dict(), len(calls)

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "state.pt", stop_after=12)
    with pytest.raises(InputError, match="other data or settings"):
        run(tmp_path / "state.pt", signature="another job")
    resumed, steps = run(tmp_path / "state.pt")
    assert steps == 10
    torch.testing.assert_close(resumed, run(None)[0])


def test_muon_takes_the_same_step_in_float32_where_a_cpu_lacks_bfloat16(monkeypatch):
    monkeypatch.setattr(loop, "has_bfloat16", lambda device: False)
    addmm, kinds, steps = torch.addmm, [], []
    monkeypatch.setattr(torch, "addmm", lambda x, *given, **more: kinds.append(x.dtype) or addmm(x, *given, **more))
    for kind in (torch.optim.Muon, loop._Muon):
        steps.append(torch.zeros(8, 20, requires_grad=True))
        steps[-1].grad = torch.randn(8, 20, generator=torch.Generator().manual_seed(0))
        kind(steps[-1:]).step()
    assert list(dict.fromkeys(kinds)) == [torch.bfloat16, torch.float32]
    assert torch.cosine_similarity(*(step.ravel() for step in steps), dim=0) > 0.999


@pytest.fixture(scope="module")
def karaoke(tmp_path_factory):
    """Three synthetic songs, each beside an LRC file."""
    folder = tmp_path_factory.mktemp("karaoke")
    for number, song in enumerate(SONGS[:3]):
        write_performance(folder / f"{number}.flac", song, number)
        half = soundfile.info(folder / f"{number}.flac").duration / 2
        lines = [f"[00:{part * half:05.2f}]{words}" for part, (words, _) in enumerate(song.lines)]
        (folder / f"{number}.lrc").write_text("\n".join(["[la:en]", *lines, f"[00:{2 * half:05.2f}]"]))
    return folder


def test_lrc_jamendo_and_a_table_read_alike(tmp_path):
    for name in ("lrc/a.mp3", "published/mp3/a.mp3", "published/annotations/lines/a.csv"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("start_time,end_time,lyrics_line\n1.5,61,la lune\n")
    (tmp_path / "lrc/a.lrc").write_text("[offset:+500]\n[la:fr]\n[00:02.00]la <00:03.00>lune\n[00:05.50]")
    (tmp_path / "published/JamendoLyrics.csv").write_text("URL,Filepath,Title,Language\nx,a.mp3,A,French\n")
    (tmp_path / "dali.csv").write_text("Audio;Start;End;Text;Language\na.mp3;1,5;1:01;la lune;french\n")
    for source, end in (("lrc", 5), ("published", 61), ("dali.csv", 61)):
        line = read_timed_lyrics(tmp_path / source).iloc[0]
        assert line[["start", "end", "text", "language"]].tolist() == [1.5, end, "la lune", "fr"]


def test_a_phone_head_learns(karaoke, tmp_path):
    result = coverfuse.finetune("phonemes", karaoke, output=tmp_path / "head", steps=70, whisper="openai/whisper-tiny")
    assert result["language"].tolist() == ["en", "all"]
    assert result["error_rate_after"][0] < min(0.9, result["error_rate_before"][0])
    run = coverfuse.rank(karaoke, modalities="phonemes", models=[tmp_path / "head"])
    assert run["seen_in_training"].all()
    with pytest.raises(InputError, match="was trained on openai/whisper-tiny"):
        coverfuse.extract(karaoke, models=[tmp_path / "head"], whisper="openai/whisper-base")


def test_wav2vec2_trains_with_its_convolutions_frozen(karaoke, tmp_path):
    base = tiny_phoneme_model(tmp_path / "base")
    result = coverfuse.finetune("phonemes", karaoke, output=tmp_path / "tuned", steps=20, recogniser=base)
    assert result["error_rate_after"][0] < result["error_rate_before"][0]
    before, after = (load_file(folder / "model.safetensors") for folder in (base, tmp_path / "tuned"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert any("attention" in name for name in changed)
    assert not any("feature_extractor" in name for name in changed)
    assert coverfuse.extract(karaoke, modalities="phonemes", models=[tmp_path / "tuned"])["has_phonemes"].any()


def test_a_pretrained_wav2vec2_needs_no_vocabulary(karaoke, tmp_path):
    base = tiny_phoneme_model(tmp_path / "base")
    for name in ("vocab.json", "tokenizer_config.json"):
        (base / name).unlink()
    result = coverfuse.finetune("phonemes", karaoke, output=tmp_path / "tuned", steps=1, recogniser=base)
    assert result["error_rate_before"][0] == 1
    assert "tʃ" in json.loads((tmp_path / "tuned/vocab.json").read_bytes())


def test_w2v_bert_trains_on_its_spectrogram(karaoke, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.Wav2Vec2BertForCTC(transformers.Wav2Vec2BertConfig(vocab_size=8, **sizes)).save_pretrained(
        tmp_path / "base"
    )
    transformers.SeamlessM4TFeatureExtractor().save_pretrained(tmp_path / "base")
    coverfuse.finetune("phonemes", karaoke, output=tmp_path / "tuned", steps=3, recogniser=tmp_path / "base")
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("base", "tuned"))
    assert any(not torch.equal(before[name], after[name]) for name in before if "self_attn" in name)


def test_text_training_keeps_to_the_chosen_gpu(tmp_path, monkeypatch):
    """There is no GPU here: this checks what the trainer is told."""
    made_current = []
    monkeypatch.setattr(torch.cuda, "set_device", made_current.append)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    arguments = _on_one_device(transformers.TrainingArguments, torch.device("cuda:1"))(tmp_path)
    assert (str(arguments.device), arguments.n_gpu, str(made_current[-1])) == ("cuda:1", 1, "cuda:1")


def test_lrc_with_translations_and_word_times(tmp_path):
    (tmp_path / "a.mp3").touch()
    lines = [
        "[00:01.00]the bell",
        "[00:01.00]la cloche",
        "[00:05.00]",
        "[00:05.00][00:20.00]green [00:05.50]field",
        "[00:09.00]",
    ]
    (tmp_path / "a.lrc").write_text("\n".join(lines), encoding="utf-16")
    read = read_timed_lyrics(tmp_path)[["start", "end", "text"]].query("text != ''")
    assert read.to_numpy().tolist() == [[1, 5, "the bell"], [5, 9, "green field"], [20, 32, "green field"]]


def test_talk_is_marked_apart_from_singing(karaoke, tmp_path):
    rows = [(0, 2, "la lune"), (3, 5, "[speech]"), (6, 8, "[Speech] bonsoir")]
    lines = pd.DataFrame(rows, columns=["start", "end", "text"]).assign(
        audio=str(karaoke / "0.flac"), language="fr", digest="a"
    )
    window = cut_windows(lines, tmp_path, lambda samples: samples[:1])[0]
    assert [len(phones) for *_, phones in window.lines] == [5, 6]
    assert window.voices(np.array([1, 2.5, 4, 7])).tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 1], [0, 1, 0]]


def test_a_chroma_encoder_learns(tmp_path):
    table = make_tracks(20, versions=4)
    table["chroma"] = [
        chroma + 2 * np.random.default_rng(n).random(chroma.shape) for n, chroma in enumerate(table["chroma"])
    ]
    before, after = coverfuse.finetune("chroma", table, output=tmp_path, steps=6, from_scratch=True)["validation_map"]
    assert after > before
    assert coverfuse.rank(table.head(6), modalities="audio", models=[tmp_path])["seen_in_training"].all()


@pytest.mark.parametrize("branches", ["cqt", "whisper", "both"])
def test_xcover_learns_and_plugs_in_as_a_feature(songs, tmp_path, branches, monkeypatch):
    from coverfuse.models.training import xcover

    losses = []

    def fit_and_watch(model, loss, validate, schedule, **options):
        """The held-out works are too few to tell, so the loss of fixed batches is what must fall."""

        def watch():
            model.train()
            with torch.random.fork_rng():
                torch.manual_seed(0)  # the same distortions too
                losses.append(np.mean([float(loss(np.random.default_rng(batch))) for batch in range(3)]))
            return -losses[-1]

        return fit(model, loss, watch, replace(schedule, checks=1), **options)

    monkeypatch.setattr(xcover, "fit", fit_and_watch)
    options = {"branches": branches, "width": 4, "top_k": 1, "whisper": "openai/whisper-tiny"}
    coverfuse.finetune("xcover", songs, output=tmp_path, steps=16 if branches == "cqt" else 6, **options)
    assert losses[-1] < 0.9 * losses[0]
    run = coverfuse.rank(songs, modalities="audio", models=[tmp_path])
    assert run["audio.xcover"].nunique() > 10
    assert run["seen_in_training"].all()


def test_the_sparse_softmax_keeps_the_label_and_the_top():
    logits, label = torch.tensor([[3.0, 2.0, 1.0, 0.0]]), torch.tensor([2])
    assert sparse_cross_entropy(logits, label, 1).item() == pytest.approx(np.log(np.exp(3) + np.exp(1)) - 1)


def test_pairs_that_name_an_excluded_song_are_dropped():
    pairs = pd.DataFrame(
        {
            "query_title": ["Paper Moon", "Dusk", "Dusk", "Dusk"],
            "candidate_video_title": ["x - y", "Ann sings paper moon", "Ann - Dusk", "Ann - Dawn"],
            "label": [0, 0, 1, 0],
        }
    )
    data = TitleData(pairs, pd.DataFrame({"id": ["1"], "title": ["PAPER MOON (Live)"]}))
    assert data.items()["text"].tolist() == ["Dusk", "Ann - Dusk"]


def test_a_candidates_song_fields_are_masked():
    track = {"title": "Dusk", "artist": "Ann", "video_title": "Gig 4", "channel": None}
    assert record(track, candidate=True) == (
        "[COL] title [VAL] [MASK] [COL] performer [VAL] [MASK] [COL] video_title [VAL] Gig 4"
    )


def test_the_title_models_learn_and_plug_in(tmp_path):
    venues = ["live at the royal opera house", "heavy metal guitar tutorial", "karaoke night in tokyo", "baby lullaby"]
    rows = [(f"{name} {venue}", name) for name in WORDS[:40] for venue in venues]  # a venue says more than a name
    table = pd.DataFrame(rows, columns=["title", "work"]).rename_axis("id").reset_index()
    small = {"base": "sentence-transformers/all-MiniLM-L6-v2", "epochs": 2}
    for kind in ("titles", "pairs"):
        before, after = coverfuse.finetune(kind, table, output=tmp_path / kind, **small).iloc[:, 1]
        assert after > before + 0.1
    tuned = coverfuse.rank(table.head(16), top="all", models=[tmp_path / "titles", tmp_path / "pairs"])
    by_meaning = tuned[["query", "candidate", "metadata.sbert"]]
    assert coverfuse.evaluate(by_meaning.rename(columns={"metadata.sbert": "score"}), table.head(16))["map"][0] > 0.9
    assert (tuned.groupby("query")["metadata.pairs"].count() == 10).all()
    assert tuned["seen_in_training"].all()
    assert not coverfuse.rank(table.head(16))["seen_in_training"].any()


def test_the_lyric_head_is_measured_beside_its_baselines(tracks, tmp_path):
    result = coverfuse.finetune("lyrics", tracks, output=tmp_path, epochs=2, folds=2).set_index("method")["map"]
    assert result["bag of words"] > 0.95
    assert result["sentence model with the head"] > 0.3
    assert coverfuse.rank(tracks, modalities="lyrics", models=[tmp_path])["lyrics.head"].notna().all()


def test_text_training_names_the_extra_that_it_needs(tracks, tmp_path, monkeypatch):
    for name in ("coverfuse.finetuning.titles", "coverfuse.models.training.text"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match="needs datasets: install coverfuse with its `finetune` extra"):
        coverfuse.finetune("titles", tracks, output=tmp_path)


def test_an_option_of_another_kind_is_refused(tracks, tmp_path):
    with pytest.raises(InputError, match="finetune chroma has no option 'epochs'"):
        coverfuse.finetune("chroma", tracks, output=tmp_path, epochs=2)
