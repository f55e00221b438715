import json
import time

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from conftest import WORDS, pair_scores
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from safetensors.torch import save_file

import coverfuse
from coverfuse.features.resources import find_model
from coverfuse.features.speech.ctc_checkpoint import CtcRecogniser
from coverfuse.features.text import espeak
from coverfuse.features.text.g2p import _LANGUAGES, pronounce, voice_of
from coverfuse.features.text.inventory import PHONES, from_ipa, from_numbers, to_ipa
from coverfuse.runtime.store import Store
from coverfuse.synthetic.songbook import SONGS


@pytest.mark.parametrize(
    ("text", "language", "phones"),
    [
        ("σ' αγαπώ", None, "s a ɡ a p o"),
        ("Σ’ ΑΓΑΠΏ", "en", "s a ɡ a p o"),
        ("μ' ένα", "el", "m e n a"),
        ("මම ආදරෙයි", None, "m a m ə a d ə r e j i"),
        ("да, луна", "ru", "d a l u n a"),
        ("l' amour", "fr", "l a m u r"),
        ("moon φως", "en", "m u n f o s"),
        ("中国", None, "tʃ o ŋ k u o"),
    ],
)
def test_lyrics_are_read_in_their_own_language(text, language, phones):
    assert to_ipa(pronounce(text, language)) == phones


def test_kanji_are_read_in_japanese():
    assert pronounce("君の名前を呼ぶ") == pronounce("きみのなまえをよぶ")
    assert pronounce("名前", "ja") == pronounce("なまえ") != pronounce("名前")


def test_the_language_is_detected():
    line = "nous marchons ensemble sous les étoiles de la nuit"
    assert pronounce(line) == pronounce(line, "fr") != pronounce(line, "en")


def test_every_language_has_a_voice():
    assert all(espeak.to_ipa("a", voice_of(code)) for codes in _LANGUAGES.values() for code in codes)


def test_a_phone_of_several_code_points_is_one_phone():
    assert to_ipa(from_ipa("ˈt͡ʃʰ ãː d̪ ɡʷ")) == "tʃ a d ɡ"


@given(st.lists(st.sampled_from(PHONES)))
def test_our_own_ipa_reads_back(phones):
    assert to_ipa(from_ipa(" ".join(phones))) == " ".join(phones)


def test_levenshtein_counts_phones_and_is_length_normalised():
    table = pd.DataFrame({"id": ["a", "b"], "phonemes": ["tʃ aː n t", "k a n t"]})
    assert coverfuse.score(table)["phonemes.levenshtein"].tolist() == [0.75, 0.75]


def test_a_near_phone_costs_less_than_a_far_one():
    table = pd.DataFrame({"id": ["sung", "near", "far"], "phonemes": [f"saluni{p}emorika" for p in "pbl"]})
    scores = pair_scores(coverfuse.score(table), "phonemes.local")["sung"]
    assert scores["near"] > scores["far"]


def test_an_excerpt_in_a_medley_finds_its_song(tracks):
    originals = tracks.drop_duplicates("work")[["id", "lyrics", "language"]]
    filler = " ".join(np.random.default_rng(99).choice(WORDS, 60))
    medley = pd.DataFrame({"id": ["medley"], "lyrics": [f"{filler} {originals['lyrics'].iloc[5][:110]}"]})
    table = coverfuse.score(originals, queries=medley, modalities="phonemes")
    assert table.loc[table["phonemes.local"].idxmax(), "candidate"] == originals["id"].iloc[5]


def test_a_recording_finds_its_written_lyrics(songs):
    rows = [(f"work{n}", " ".join(words for words, _ in song.lines), song.language) for n, song in enumerate(SONGS)]
    catalogue = pd.DataFrame(rows, columns=["id", "lyrics", "language"])
    run = coverfuse.rank(catalogue, queries=songs, modalities="phonemes", top=1)
    assert run["candidate"].tolist() == [query.split("/")[0] for query in run["query"]]


def test_a_ctc_model_that_writes_letters(songs):
    heard = coverfuse.extract(
        songs / "work0/take0.flac", modalities="phonemes", recogniser="facebook/wav2vec2-base-960h"
    )
    by_head = coverfuse.extract(songs / "work0/take0.flac", modalities="phonemes")
    assert heard["phonemes"][0] != by_head["phonemes"][0]
    truth = [pronounce(" ".join(words for words, _ in song.lines), "en") for song in SONGS[:4]]
    assert np.argmin([Levenshtein.normalized_distance(from_ipa(heard["phonemes"][0]), text) for text in truth]) == 0


def tiny_phoneme_model(folder):
    """An untrained checkpoint laid out as facebook/wav2vec2-xlsr-53-espeak-cv-ft is."""
    folder.mkdir()
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "aː", "tʃ", "ɪ"]
    (folder / "vocab.json").write_text(json.dumps({symbol: number for number, symbol in enumerate(symbols)}))
    transformers.Wav2Vec2PhonemeCTCTokenizer(str(folder / "vocab.json"), do_phonemize=False).save_pretrained(folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"do_phonemize": True}))
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.Wav2Vec2Config(vocab_size=len(symbols), conv_dim=[16] * 7, **sizes)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return folder


def test_a_ctc_model_that_writes_phones(songs, tmp_path):
    model = tiny_phoneme_model(tmp_path / "model")
    heard = coverfuse.extract(songs / "work0/take0.flac", modalities="phonemes", recogniser=model)
    assert set(heard["phonemes"][0].split()) == {"a", "tʃ", "i"}


def test_a_recogniser_with_adapters_follows_the_tracks_language(songs, tmp_path):
    """Laid out as facebook/mms-1b-all is. Each language's output always writes its one letter."""
    folder = tiny_phoneme_model(tmp_path / "model")
    alphabets = {"eng": ["<pad>", "<s>", "</s>", "<unk>", "a"], "ell": ["<pad>", "<s>", "</s>", "<unk>", "β", "ο"]}
    (folder / "vocab.json").write_text(
        json.dumps({code: {s: n for n, s in enumerate(own)} for code, own in alphabets.items()})
    )
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), target_lang="eng").save_pretrained(folder)
    for code in ("ell", "eng"):
        sizes = {"vocab_size": len(alphabets[code]), "adapter_attn_dim": 4, "do_stable_layer_norm": True}
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config.from_pretrained(folder, **sizes))
        model.lm_head.bias.data[-1] = 99
        save_file(model._get_adapters(), folder / f"adapter.{code}.safetensors")
    model.save_pretrained(folder)
    recogniser = CtcRecogniser(find_model(folder, Store()), "cpu")
    heard = [recogniser.recognise(np.ones(16000, np.float32), None, language) for language in ("el", None, "xx")]
    assert [from_numbers(own["numbers"]) for own in heard] == [pronounce("ο", "el"), *[pronounce("a")] * 2]


def test_unrelated_strings_score_about_alike_whatever_their_lengths():
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(WORDS, size)) for size in (150, 150, 100)]
    table = coverfuse.score(pd.DataFrame({"id": list("abc"), "lyrics": texts}), modalities="phonemes")
    scores = pair_scores(table, "phonemes.levenshtein")["a"]
    assert scores["b"] == pytest.approx(scores["c"], abs=0.03)


@pytest.mark.parametrize("voice", ["en-us", "en-us+f2", "en-us+klatt"])
def test_speech_depends_on_neither_the_clock_nor_earlier_speech(voice):
    first = espeak.speak("Mary had a little lamb", voice)
    espeak.speak("something else", "fr+f3")
    time.sleep(1)  # espeak-ng seeds its noise by the second
    assert first.std() > 0.01
    assert np.array_equal(espeak.speak("Mary had a little lamb", voice), first)
    with pytest.raises(coverfuse.InputError, match="has no voice 'none'"):
        espeak.speak("la", "none")
