"""Audio files to mono samples, through the FFmpeg that PyAV brings."""

import array
import io
import itertools
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import soxr

from coverfuse.errors import UnreadableFileError

RATE = 16000  # Whisper's, and ample for chroma, so one decoding serves every modality
LONGEST_HOURS, LONGEST_SCAN_HOURS = 4, 72  # of what is held whole, and of what is taken in pieces
_BLOCK = 1 << 17  # samples
# Named containers only: FFmpeg would also follow a playlist that is dressed up as audio.
_FORMATS = "wav w64 aiff caf au flac wv ape tta mp3 aac loas ac3 eac3 dts amr mov ogg matroska asf avi flv mpeg mpegts"
_CONTAINERS = {"format_whitelist": ",".join(_FORMATS.split()), "protocol_whitelist": "file"}
_OGG_PAGE, _OGG_FIRST_PAGE = b"OggS\0", b"OggS\0\2" + bytes(8)


def open_audio(source: str | Path | io.BytesIO) -> av.container.InputContainer:
    """The content tells the container, whatever the file is called."""
    file = source if isinstance(source, io.BytesIO) else str(Path(source).absolute())
    return av.open(file, "r", container_options=_CONTAINERS)


def read_tags(path: str | Path) -> dict[str, str]:
    """The file's tags under lower-case names; none if it cannot be opened, which decoding will report."""
    try:
        with open_audio(path) as container:
            sources = [*(stream.metadata for stream in container.streams.audio), container.metadata]
            return {name.lower(): value for tags in sources for name, value in tags.items()}
    except av.FFmpegError:
        return {}


def seconds_of(audio: object) -> float:
    """The length of samples, or that which a file states; 0 if it states none, or cannot be opened."""
    if not isinstance(audio, str):
        return len(audio) / RATE if isinstance(audio, np.ndarray) else 0
    try:
        with open_audio(audio) as container:
            return float((container.duration or 0) / av.time_base)
    except av.FFmpegError:
        return 0


def decode(path: str | Path) -> np.ndarray:
    """The first audio stream as mono float32 at ``RATE``."""
    samples = array.array("f")  # grows in place, so a long recording is never held twice
    for piece in _stream(path, LONGEST_HOURS):
        samples.frombytes(piece.tobytes())
    return np.frombuffer(samples, np.float32)


def decode_in_pieces(source: str | Path | np.ndarray, step: int, overlap: int) -> Iterator[np.ndarray]:
    """The same, of a file or of samples, in pieces that start ``step`` samples apart."""
    held, count, is_first = [], 0, True
    for block in [source] if isinstance(source, np.ndarray) else _stream(source, LONGEST_SCAN_HOURS):
        held.append(block)
        count += len(block)
        while count >= step + overlap:
            samples = np.concatenate(held) if len(held) > 1 else held[0]
            yield samples[: step + overlap]
            held, count, is_first = [samples[step:]], count - step, False
    if is_first or count > overlap:
        yield np.concatenate(held)


def _stream(path: str | Path, hours: int) -> Iterator[np.ndarray]:
    count = 0
    try:
        for link in _links(path):
            with open_audio(link) as container:
                stated = count / RATE + (container.duration or 0) / av.time_base
                for piece in _mono_pieces(container) if container.streams.audio else ():
                    count += len(piece)
                    if max(count / RATE, stated) > hours * 3600:
                        raise UnreadableFileError(f"{path}: longer than the limit of {hours} hours; split it")
                    yield piece
    except (av.FFmpegError, OSError) as error:
        raise UnreadableFileError(f"{path}: cannot be read as audio ({error.strerror})") from error
    if not count:
        raise UnreadableFileError(f"{path}: there is no audio in it")


def _links(path: str | Path) -> Iterator[str | Path | io.BytesIO]:
    """The file; or each link of a chained Ogg, as a radio stream is saved. FFmpeg stops where the format changes."""
    with Path(path).open("rb") as file:
        if file.read(len(_OGG_PAGE)) != _OGG_PAGE:
            yield path
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            firsts = [match.start() for match in re.finditer(_OGG_FIRST_PAGE, data)]
            # Streams that play together, such as sound and pictures, have their first pages in a row.
            starts = [now for before, now in itertools.pairwise(firsts) if data.find(_OGG_PAGE, before + 1) < now]
            links = itertools.pairwise([0, *starts, len(data)])
            yield from (io.BytesIO(data[start:end]) for start, end in links) if starts else [path]


def _mono_pieces(container: av.container.InputContainer) -> Iterator[np.ndarray]:
    for (rate, _, _), blocks in itertools.groupby(_blocks(container), _form):
        converter, resampler = av.AudioResampler("flt"), soxr.ResampleStream(rate, RATE, 1)
        mix_down = _MixDown()
        for block in itertools.chain.from_iterable(map(converter.resample, blocks)):
            mono = mix_down(block.to_ndarray().reshape(-1, block.layout.nb_channels))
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
    mono = _MixDown()(channels.astype(np.float32))
    if given.dtype.kind != "f":  # as in WAV files: unsigned samples are centred on half their range
        mono = mono / np.float32(2 ** (8 * given.itemsize - 1)) - (given.dtype.kind == "u")
    return mono if rate == RATE else soxr.resample(mono, rate, RATE)


class _MixDown:
    """The mean of the channels, block by block. One that has run against the first so far is turned over.

    Else a miswired channel would cancel whatever is in the middle, which is the voice.
    """

    def __init__(self) -> None:
        self.agreement: np.ndarray | float = 0

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        if not np.isfinite(samples.sum()):
            samples = np.nan_to_num(samples, posinf=0, neginf=0)
        if samples.shape[1] == 1:
            return samples[:, 0]
        some = samples[::7]
        self.agreement = self.agreement + (some[:, 0] - some[:, 0].mean()) @ some
        return samples @ (np.where(self.agreement < 0, -1, 1) / samples.shape[1]).astype(np.float32)
