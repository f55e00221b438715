"""Audio files to mono samples, through the FFmpeg that PyAV brings."""

import array
import itertools
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import soxr

from coverfuse.errors import UnreadableFileError

RATE = 16000  # Whisper's, and ample for chroma, so one decoding serves every modality
LONGEST_HOURS = 4
_BLOCK = 1 << 17  # samples
# Named containers only: FFmpeg would also follow a playlist that is dressed up as audio.
_CONTAINERS = {"format_whitelist": "wav,w64,aiff,flac,mp3,aac,mov,ogg,matroska,asf", "protocol_whitelist": "file"}


def open_audio(path: str | Path) -> av.container.InputContainer:
    return av.open(str(Path(path).absolute()), container_options=_CONTAINERS, metadata_errors="replace")


def read_tags(path: str | Path) -> dict[str, str]:
    """The file's tags under lower-case names; none if it cannot be opened, which decoding will report."""
    try:
        with open_audio(path) as container:
            sources = [*(stream.metadata for stream in container.streams.audio), container.metadata]
            return {name.lower(): value for tags in sources for name, value in tags.items()}
    except av.FFmpegError:
        return {}


def decode(path: str | Path) -> np.ndarray:
    """The first audio stream as mono float32 at ``RATE``."""
    samples = array.array("f")  # grows in place, so a long recording is never held twice
    try:
        with open_audio(path) as container:
            if not container.streams.audio:
                raise UnreadableFileError(f"{path}: there is no audio in it")
            for piece in _mono_pieces(container):
                samples.frombytes(np.nan_to_num(piece, copy=False, posinf=0, neginf=0).tobytes())
                if max(len(samples) / RATE, (container.duration or 0) / av.time_base) > LONGEST_HOURS * 3600:
                    raise UnreadableFileError(f"{path}: longer than the limit of {LONGEST_HOURS} hours; split it")
    except av.FFmpegError as error:
        raise UnreadableFileError(f"{path}: cannot be read as audio ({error.strerror})") from error
    if not samples:
        raise UnreadableFileError(f"{path}: there is no audio in it")
    return np.frombuffer(samples, np.float32)


def _mono_pieces(container: av.container.InputContainer) -> Iterator[np.ndarray]:
    for (rate, _, _), blocks in itertools.groupby(_blocks(container), _form):
        converter, resampler = av.AudioResampler("flt"), soxr.ResampleStream(rate, RATE, 1)
        for block in itertools.chain.from_iterable(map(converter.resample, blocks)):
            mono = _mix_down(block.to_ndarray().reshape(-1, block.layout.nb_channels))
            yield mono if rate == RATE else resampler.resample_chunk(mono)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _form(block: av.AudioFrame) -> tuple[int, str, str]:
    return block.sample_rate, block.layout.name, block.format.name


def _blocks(container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """The decoder's thousands of small frames, gathered into a few large ones."""
    gathered = av.AudioFifo()
    for frame in _frames(container):
        frame.pts = None
        try:
            gathered.write(frame)
        except ValueError:  # joined files may change their rate, layout or format
            yield from filter(None, [gathered.read()])
            gathered = av.AudioFifo()
            gathered.write(frame)
        if gathered.samples >= _BLOCK:
            yield from filter(None, [gathered.read()])
    yield from filter(None, [gathered.read()])


def _frames(container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    for packet in container.demux(container.streams.audio[0]):
        try:
            yield from packet.decode()
        except av.InvalidDataError:  # a damaged frame, or a tag in mid-stream: players go on too
            continue


def from_waveform(samples: object, rate: float) -> np.ndarray:
    """Samples of any number type, as (time), (time, channels) or (channels, time), as mono float32 at ``RATE``."""
    given = np.asarray(samples)
    if given.dtype.kind not in "fiu" or given.ndim not in (1, 2) or not given.size:
        raise UnreadableFileError(f"a waveform is numbers of shape (time) or (channels, time), not {given.shape}")
    if not 1000 <= rate <= 1e6:
        raise UnreadableFileError(f"a waveform's rate is its samples a second, from 1,000 to a million, not {rate}")
    channels = given.reshape(len(given), -1) if len(given) >= given.shape[-1] else given.T
    if len(channels) > LONGEST_HOURS * 3600 * rate:
        raise UnreadableFileError(f"a waveform is longer than the limit of {LONGEST_HOURS} hours; split it")
    mono = np.nan_to_num(_mix_down(channels.astype(np.float32)), copy=False, posinf=0, neginf=0)
    if given.dtype.kind != "f":  # as in WAV files: unsigned samples are centred on half their range
        mono = mono / np.float32(2 ** (8 * given.itemsize - 1)) - (given.dtype.kind == "u")
    return mono if rate == RATE else soxr.resample(mono, rate, RATE)


def _mix_down(samples: np.ndarray) -> np.ndarray:
    channels = samples.shape[1]
    return samples[:, 0] if channels == 1 else samples @ np.full(channels, 1 / channels, np.float32)
