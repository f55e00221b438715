"""The few calls that we need of espeak-ng's C library (``speak_lib.h``): text to IPA, and text to speech."""

import ctypes
import functools
import os
import re
import subprocess
import sys
import threading
from typing import TYPE_CHECKING

import espeakng_loader

from coverfuse.errors import InputError

if TYPE_CHECKING:
    import numpy as np

SAMPLE_RATE = 22050
_SYNCHRONOUS, _DONT_EXIT, _UTF8, _IPA, _RATE = 2, 0x8000, 1, 2, 1
_LANGUAGE_SWITCH = re.compile(r"\([a-z-]+\)")
_TONAL_VOICES = ("cmn", "yue", "vi", "th", "my")
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_lock = threading.Lock()  # the library keeps its voice in global state


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(espeakng_loader.get_library_path())
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    if library.espeak_Initialize(_SYNCHRONOUS, 0, os.fsencode(espeakng_loader.get_data_path()), _DONT_EXIT) < 0:
        raise InputError(f"espeak-ng cannot read its data in {espeakng_loader.get_data_path()}")
    return library


@functools.lru_cache(maxsize=1)  # loading a voice takes longer than reading a song with it
def _use(voice: str) -> ctypes.CDLL:
    if _library().espeak_SetVoiceByName(voice.encode()):
        raise InputError(f"espeak-ng has no voice {voice!r}")
    return _library()


def to_ipa(text: str, voice: str, *, separator: str = " ") -> str:
    """IPA for ``text``, with ``separator`` (one character, or none) between phones."""
    encoded = ctypes.c_char_p(text.encode())
    position = ctypes.pointer(encoded)
    mode = _IPA | (ord(separator) << 8 if separator else 0)
    clauses = []
    with _lock:
        library = _use(voice)
        while position.contents.value:
            clauses.append(library.espeak_TextToPhonemes(position, _UTF8, mode) or b"")
    ipa = _LANGUAGE_SWITCH.sub("", b" ".join(clauses).decode(errors="ignore"))
    if voice in _TONAL_VOICES:  # these leak espeak-ng's own notation: tone 3, retroflexes and "ng"
        ipa = ipa.replace("ɜ", "").replace("s.", "ʂ").replace("nɡ", "ŋ")
    return ipa


def speak(text: str, voice: str, *, words_per_minute: int = 160) -> "np.ndarray":
    """Speech at ``SAMPLE_RATE``, the same at every call. A voice may have a variant, as in ``el+f3``.

    The library carries its pitch flutter from one text to the next and cannot reset it, so each has its own process.
    """
    import numpy as np  # here, so that those processes start quickly

    command = [sys.executable, "-P", "-m", __name__, voice, str(words_per_minute)]
    spoken = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if spoken.returncode:
        raise InputError(f"espeak-ng cannot speak: {spoken.stderr.decode(errors='replace').strip()[-200:]}")
    return np.frombuffer(spoken.stdout, np.int16).astype(np.float32) / 32768


def _write_speech(text: bytes, voice: str, words_per_minute: int) -> None:
    """To standard output, as 16-bit samples."""

    @_Callback
    def write(samples: int, count: int, _events: int) -> int:
        if count > 0:
            sys.stdout.buffer.write(ctypes.string_at(samples, 2 * count))
        return 0

    library = _use(voice)
    library.espeak_ng_SetRandSeed(ctypes.c_long(1))  # of the breath noise, which the clock seeds otherwise
    library.espeak_SetSynthCallback(write)
    library.espeak_SetParameter(_RATE, words_per_minute, 0)
    library.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, 1, 0, _UTF8, None, None)


if __name__ == "__main__":
    _write_speech(sys.stdin.buffer.read(), sys.argv[1], int(sys.argv[2]))
