"""Short stretches of a recording as MP3, for a page to play."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

from coverfuse.errors import UnreadableFileError
from coverfuse.features.decoding import RATE, decode_in_pieces
from coverfuse.features.spans import FileSpan

LONGEST = 30  # seconds of an excerpt
_PIECE = 120  # seconds that are decoded at once


def excerpts(audio: object, spans: Sequence[tuple[float, float]]) -> list[bytes | None]:
    """Encode the start of each span of a track's audio, as ``audio_of`` gives it. Times are seconds into the track.

    An excerpt is None where there is nothing to play, as when the file is gone.
    """
    encoded: list[bytes | None] = [None] * len(spans)
    if not isinstance(audio, str | Path | FileSpan | np.ndarray):
        return encoded
    last_start = max((start for start, _ in spans if start >= 0), default=-1)
    offsets = range(0, int(last_start) + 1, _PIECE)
    pieces = decode_in_pieces(audio, _PIECE * RATE, LONGEST * RATE)
    with contextlib.suppress(UnreadableFileError):
        for offset, samples in zip(offsets, pieces, strict=False):
            for number, (start, end) in enumerate(spans):
                starts_here = 0 <= start - offset < max(_PIECE, len(samples) / RATE)
                if starts_here and not encoded[number]:
                    first = int((start - offset) * RATE)
                    length = int(min(end - start, LONGEST) * RATE)
                    encoded[number] = _as_mp3(samples[first:][:length])
    return encoded


def _as_mp3(samples: np.ndarray) -> bytes | None:
    if not len(samples):
        return None
    frame = av.AudioFrame.from_ndarray(samples[None].clip(-1, 1).astype(np.float32), "fltp", "mono")
    frame.sample_rate = RATE
    file = io.BytesIO()
    with av.open(file, "w", "mp3") as container:
        stream = container.add_stream("mp3", RATE, layout="mono", bit_rate=32_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
