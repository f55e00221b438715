"""Removing what a transcriber writes when nobody sings: tags, stock phrases and loops."""

import difflib
import functools
import unicodedata

import regex

_MIN_DISTINCT_WORDS = 5  # a transcript with fewer different words is a hallucination
_MAX_LOOP_TOKENS = 16  # the longest phrase that is checked for repeating
_OVERLAP_TOKENS = 10  # how many tokens at the edge of a window are searched for what its neighbour also heard
_MIN_OVERLAP_TOKENS = 2  # a shorter match may be chance
_MAX_EDGE_TOKENS = 2  # how many misheard tokens may lie between that match and either window's edge
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# Marks stay inside words: Indic vowel signs are marks. Scripts without spaces go character by character.
_WORD = regex.compile(
    rf"[{_UNSPACED_SCRIPTS}]\p{{M}}*|(?:(?![{_UNSPACED_SCRIPTS}])[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]|\b['’]\b)+"
)
# Words by which subtitles and lyric sheets label a sound or a section.
_SOUNDS = (
    r"music|musique|m[uú]sica|musik|музыка|μουσική|音楽|音乐|音樂|음악|संगीत|موسيقى|applause|aplausos|laughter|laughs"
    r"|cheering|singing|instrumental|solo|silence|inaudible|chirping|chorus|verse|bridge|intro|outro"
)
# Anything short in square or angle brackets; such a label in round brackets or asterisks; and musical notes.
_TAG = regex.compile(
    rf"\[[^\[\]]{{0,80}}\]|<[^<>]{{0,40}}>|[(*（][^()*（）\n]{{0,30}}\b(?:{_SOUNDS})\b[^()*（）\n]{{0,30}}[)*）]|[♪♫🎵🎶]",
    regex.IGNORECASE,
)
_SENTENCE_BREAK = regex.compile(r"(?<=[.!?…])\s+|(?<=[。！？])|\n")
# Whole sentences that Whisper learnt from subtitles: labels of sounds, thanks, pleas to subscribe, and credits.
_STOCK_SENTENCE = regex.compile(
    rf"(?:(?:\w+ )?(?:{_SOUNDS})(?: (?:playing|plays|continues|ends|stops|fades(?: out)?))|(?:{_SOUNDS}) ?)+"
    r"|thank you(?: (?:very|so) much)?|thanks|bye(?: bye)?|the end|merci(?: beaucoup)?|(?:muchas )?gracias"
    r"|vielen dank|obrigad[oa]|grazie|blank audio"
    r"|.{0,30}(?:thanks? (?:you )?(?:so much )?for (?:watching|listening)|(?:please|like and|forget to) subscribe"
    r"|see you (?:in the )?next (?:time|video)|amara org|subtitles? by|sous titr|subt[ií]tulos|untertitel"
    r"|sottotitoli|suscr[ií]bete|gracias por ver|субтитр|продолжение следует|υπότιτλοι|altyazı|字 幕"
    r"|ご 視 聴|시청해).{0,60}"
)
_LONG_LOOP = regex.compile(r"(.{2,200}?)\1{2,}")
_UNSPACED_LOOP = regex.compile(r"(\S{1,12}?)\1{4,}")
# A text of these words alone has no lyrics.
_FILLERS = set("oh ooh o ah aah uh yeah yes hey la na da mm mmm hmm whoa you i so the okay ok no thank".split())


def words_of(text: str) -> list[str]:
    """Split a text into its words, in lower case and without punctuation."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


@functools.lru_cache(maxsize=4096)  # the lyrics and phonemes modalities clean the same texts
def clean_lyrics(text: str) -> str:
    """Remove tags, stock phrases and loops from a text. The result is empty if no real words are left."""
    sentences = _SENTENCE_BREAK.split(_TAG.sub("\n", text))
    kept = [sentence for sentence in sentences if not _STOCK_SENTENCE.fullmatch(_plain(sentence))]
    tokens = " ".join(kept).split()
    text = " ".join(_without_loops(tokens))
    text = _UNSPACED_LOOP.sub(r"\1\1", text)
    has_real_words = bool(set(words_of(text)) - _FILLERS)
    return text if has_real_words else ""


def clean_transcript(text: str) -> str:
    """Clean a text as ``clean_lyrics`` does, but more strictly: longer loops go, and a few stray words are nothing."""
    text = text.replace("\ufffd", "")  # the mark of a character that was cut in two
    text = clean_lyrics(_LONG_LOOP.sub(r"\1\1", text))
    return text if len(set(words_of(text))) >= _MIN_DISTINCT_WORDS else ""


def join_windows(texts: list[str]) -> str:
    """Join the texts of overlapping windows, writing once the words that both heard."""
    joined: list[str] = []
    for text in texts:
        tokens = clean_lyrics(text).split()
        tail = [_plain(token) for token in joined[-_OVERLAP_TOKENS:]]
        head = [_plain(token) for token in tokens[:_OVERLAP_TOKENS]]
        tail_start, head_start, size = difflib.SequenceMatcher(None, tail, head).find_longest_match()
        tokens_after_match = len(tail) - tail_start - size
        if size >= _MIN_OVERLAP_TOKENS and max(tokens_after_match, head_start) <= _MAX_EDGE_TOKENS:
            joined = joined[: len(joined) - len(tail) + tail_start]
            tokens = tokens[head_start:]
        joined += tokens
    return " ".join(joined)


def _plain(text: str) -> str:
    """Return a text's ``words_of``, with a space between each two."""
    return " ".join(words_of(text))


def _without_loops(tokens: list[str]) -> list[str]:
    """Keep at most two runs in a row of any phrase: songs repeat a line, and Whisper gets stuck on it."""
    kept: list[str] = []
    folded: list[str] = []  # the same, without case and punctuation
    for token in tokens:
        kept.append(token)
        folded.append(token.casefold().strip(".,!?¡¿…"))
        for size in range(1, min(_MAX_LOOP_TOKENS, len(folded) // 3) + 1):
            # Do the last tokens end a third run of one phrase? The first comparison only saves time.
            if folded[-1] == folded[-1 - size] and folded[-2 * size :] == folded[-3 * size : -size]:
                del kept[-size:]
                del folded[-size:]
                break
    return kept
