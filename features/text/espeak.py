"""The few calls that we need of espeak-ng's C library (``speak_lib.h``): text to IPA, and text to speech."""

import atexit
import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import espeakng_loader

from coverfuse.errors import InputError

if TYPE_CHECKING:
    import numpy as np

SAMPLE_RATE = 22050
_SYNCHRONOUS = 2  # AUDIO_OUTPUT_SYNCHRONOUS
_DONT_EXIT = 0x8000  # espeakINITIALIZE_DONT_EXIT
_UTF8 = 1  # espeakCHARS_UTF8
_IPA = 2  # espeakPHONEMES_IPA
_RATE = 1  # espeakRATE
# The library keeps its data's path in 160 bytes (N_PATH_HOME), and its files' paths in buffers that are little larger.
_LONGEST_DATA_PATH = 130
_LANGUAGE_SWITCH = re.compile(r"\([a-z-]+\)")
_TONAL_VOICES = ("cmn", "yue", "vi", "th", "my")
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_lock = threading.Lock()  # the library keeps its voice in global state


@functools.cache
def _library() -> ctypes.CDLL:
    """Load the library, and point it to its data."""
    data = Path(espeakng_loader.get_data_path())
    if not (data / "phontab").is_file():  # the library would report success, and then find no voice
        raise InputError(f"espeak-ng's data is missing from {data}; reinstall espeakng-loader")
    library = ctypes.CDLL(espeakng_loader.get_library_path())
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    if library.espeak_Initialize(_SYNCHRONOUS, 0, _encode_path(data) or _short_alias(data), _DONT_EXIT) < 0:
        raise InputError(f"espeak-ng cannot read its data in {data}")
    return library


def _encode_path(folder: Path) -> bytes | None:
    """Encode a path for the library; None if it is too long, or if Windows' code page lacks one of its letters."""
    try:
        encoded = str(folder).encode("mbcs") if sys.platform == "win32" else os.fsencode(folder)
    except UnicodeEncodeError:
        return None
    return encoded if len(encoded) <= _LONGEST_DATA_PATH else None


def _short_alias(data: Path) -> bytes:
    """Make the data available at a temporary path that the library can take, until the process ends."""
    shared_temporary = os.environ.get("PUBLIC") if sys.platform == "win32" else "/tmp"
    for parent in (tempfile.gettempdir(), shared_temporary):
        try:
            folder = Path(tempfile.mkdtemp(prefix="espeak-", dir=parent))
        except OSError:
            continue
        atexit.register(shutil.rmtree, folder, ignore_errors=True)  # removes a link, and never what it points to
        alias = folder / "data"
        encoded = _encode_path(alias)
        if encoded:
            try:
                alias.symlink_to(data, target_is_directory=True)
            except OSError:  # Windows lets few users make links
                shutil.copytree(data, alias)
            return encoded
    raise InputError(
        f"espeak-ng cannot read its data in {data}: the path is too long, or has letters that it cannot take. "
        "Install coverfuse under a short, plain path, or set TMPDIR to one"
    )


@functools.lru_cache(maxsize=1)  # loading a voice takes longer than reading a song with it
def _with_voice(voice: str) -> ctypes.CDLL:
    """Return the library, set to this voice."""
    if _library().espeak_SetVoiceByName(voice.encode()):
        raise InputError(f"espeak-ng has no voice {voice!r}")
    return _library()


def to_ipa(text: str, voice: str, *, separator: str = " ") -> str:
    """Convert text to IPA, with ``separator`` (one character, or none) between phones."""
    encoded = ctypes.c_char_p(text.encode())
    position = ctypes.pointer(encoded)  # the library moves it on, a clause at a time
    mode = _IPA | (ord(separator) << 8 if separator else 0)
    clauses = []
    with _lock:
        library = _with_voice(voice)
        while position.contents.value:
            clauses.append(library.espeak_TextToPhonemes(position, _UTF8, mode) or b"")
    ipa = _LANGUAGE_SWITCH.sub("", b" ".join(clauses).decode(errors="ignore"))
    if voice in _TONAL_VOICES:  # these leak espeak-ng's own notation: tone 3, retroflexes and "ng"
        ipa = ipa.replace("ɜ", "").replace("s.", "ʂ").replace("nɡ", "ŋ")
    return ipa


def speak(text: str, voice: str, *, words_per_minute: int = 160) -> "np.ndarray":
    """Synthesise speech at ``SAMPLE_RATE``, the same at every call. A voice may have a variant: ``el+f3``.

    The library carries its pitch flutter from one text to the next and cannot reset it, so each has its own process.
    """
    import numpy as np  # here, so that those processes start quickly

    command = [sys.executable, "-P", "-m", __name__, voice, str(words_per_minute)]
    spoken = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if spoken.returncode:
        raise InputError(f"espeak-ng cannot speak: {spoken.stderr.decode(errors='replace').strip()[-200:]}")
    return np.frombuffer(spoken.stdout, np.int16).astype(np.float32) / 32768


def _write_speech(text: bytes, voice: str, words_per_minute: int) -> None:
    """Write speech to standard output, as 16-bit samples."""

    @_Callback
    def write(samples: int, count: int, _events: int) -> int:
        if count > 0:
            sys.stdout.buffer.write(ctypes.string_at(samples, 2 * count))
        return 0

    library = _with_voice(voice)
    library.espeak_ng_SetRandSeed(ctypes.c_long(1))  # of the breath noise, which the clock seeds otherwise
    library.espeak_SetSynthCallback(write)
    library.espeak_SetParameter(_RATE, words_per_minute, 0)
    library.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, 1, 0, _UTF8, None, None)


if __name__ == "__main__":
    _write_speech(sys.stdin.buffer.read(), sys.argv[1], int(sys.argv[2]))
