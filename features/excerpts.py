"""Short stretches of a recording as MP3, for a page to play."""

import io
from collections.abc import Sequence
from typing import Any

import av
import numpy as np

from coverfuse.errors import UnreadableFileError
from coverfuse.features.decoding import RATE, decode_in_pieces

LONGEST = 30  # seconds
_PIECE = 120


def excerpts(audio: Any, spans: Sequence[tuple[float, float]]) -> list[bytes | None]:
    """The start of each span of a file or of samples; None where there is nothing to play, as when the file is gone."""
    found: list[bytes | None] = [None] * len(spans)
    last = max((start for start, _ in spans if start >= 0), default=-1)
    try:
        pieces = decode_in_pieces(audio, _PIECE * RATE, LONGEST * RATE) if isinstance(audio, str | np.ndarray) else ()
        for offset, samples in zip(range(0, int(last) + 1, _PIECE), pieces, strict=False):
            for number, (start, end) in enumerate(spans):
                if 0 <= start - offset < max(_PIECE, len(samples) / RATE) and not found[number]:
                    found[number] = _as_mp3(
                        samples[int((start - offset) * RATE) :][: int(min(end - start, LONGEST) * RATE)]
                    )
    except UnreadableFileError:
        pass
    return found


def _as_mp3(samples: np.ndarray) -> bytes | None:
    if not len(samples):
        return None
    frame, file = av.AudioFrame.from_ndarray(np.float32(samples[None].clip(-1, 1)), "fltp", "mono"), io.BytesIO()  # type: ignore[arg-type]
    frame.sample_rate = RATE
    with av.open(file, "w", "mp3") as container:
        stream = container.add_stream("mp3", RATE, layout="mono", bit_rate=32_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
