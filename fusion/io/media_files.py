"""Telling which of a folder's files hold audio."""

import codecs
import logging
from collections import Counter
from pathlib import Path

from coverfuse.errors import some
from coverfuse.features.midi import MIDI_ENDINGS

# Lossless formats come first: where a cue sheet could mean several files, the earliest ending here wins.
_ENDINGS = """flac wav wave w64 rf64 bwf ape wv tta tak shn aif aiff aifc caf au snd voc sph dsf dff mlp thd
    m4a m4b m4r mp3 mp2 mp1 mpa mpga m2a aac adts latm loas ogg oga opus spx weba mka wma mpc ac3 eac3 ec3 dts dtshd
    amr awb 3ga ra oma aa3 f4a
    mp4 m4v mov qt 3gp 3gpp 3g2 f4v mkv webm ogv ogm avi divx wmv asf flv rm rmvb mpg mpeg mpe m2p vob ts mts m2ts m2t
    mxf nut dv wtv"""
AUDIO_ENDINGS = tuple(f".{ending}" for ending in _ENDINGS.split()) + MIDI_ENDINGS
CUE_ENDING = ".cue"
_ALSO_SOURCE_CODE = (".ts", ".mts", ".dts", ".nut")  # TypeScript, device trees and Squirrel
# Music that we cannot decode: MIDI in RIFF, modules of trackers, copy-protected files and disc images.
_UNREAD_ENDINGS = {f".{e}" for e in "rmi xm it s3m sid m4p aa aax ofr iso cda".split()}
_MOST_PROBED = 20  # files of an unknown ending that turn out to have no audio, after which it is taken to hold none
log = logging.getLogger(__name__)


def is_audio_file(file: Path) -> bool:
    """Return whether a file that lies in a folder is meant as audio or video, be it readable or not."""
    ending = file.suffix.lower()
    return ending in AUDIO_ENDINGS and not (ending in _ALSO_SOURCE_CODE and _is_text(file))


def report_passed_over(files: list[Path], folder: Path) -> None:
    """Log how many of a folder's files are media, but are not read because of their ending."""
    from coverfuse.features.containers import has_audio

    passed_over = []
    without_audio: Counter[str] = Counter()
    for file in files:
        ending = file.suffix.lower()
        if ending in AUDIO_ENDINGS or (ending and without_audio[ending] >= _MOST_PROBED):
            continue
        if ending in _UNREAD_ENDINGS or (file.is_file() and has_audio(file)):
            passed_over.append(file.relative_to(folder).as_posix())
        else:
            without_audio[ending] += 1
    if passed_over:
        count = f"{len(passed_over):,} media file{'s' * (len(passed_over) > 1)}"
        log.warning("%s: passed over %s with an ending that is not read: %s", folder, count, some(passed_over))


def _is_text(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            opening = stream.read(1024)
    except OSError:  # decoding will name the cause
        return False
    return b"\0" not in opening or opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
