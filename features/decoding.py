"""Decoding audio files and waveforms to mono samples at one rate."""

import array
import io
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
import soxr
from av.container import InputContainer

from coverfuse.errors import UnreadableFileError
from coverfuse.features.containers import decode_packet, default_stream, links_of, open_audio, read_frames, read_packets
from coverfuse.features.midi import is_midi
from coverfuse.features.sampling import LONGEST_HOURS, RATE
from coverfuse.features.spans import Audio, FileSpan

LONGEST_SCAN_HOURS = 72  # of a recording that is taken in pieces
_BLOCK = 1 << 17  # samples that are converted at once
_WARM_UP = 2  # seconds decoded before a span starts, since a frame may depend on those before it
_BROADCAST_FORMATS = ("mpeg", "mpegts")  # their clocks may jump, so a time is found by decoding up to it
_LOSSY_PEAK = 4  # times full scale; a damaged MP3 frame can decode to 100,000, and drown the rest of the song
_MEASURED_PACKETS = 32  # of each stated duration, which are decoded to learn the true one
_LENGTH_MARGIN = 1.05  # allows for the error of a length that is found from packets


def decode(audio: Audio) -> np.ndarray:
    """Decode the default audio stream of a file, or a span of it, to mono float32 at ``RATE``.

    Samples are returned as they are.
    """
    if isinstance(audio, np.ndarray):
        return audio
    samples = array.array("f")  # grows in place, so a long recording is never held twice
    for block in _checked_blocks(_as_span(audio), LONGEST_HOURS):
        samples.frombytes(block.tobytes())
    return np.frombuffer(samples, np.float32)


def decode_in_pieces(audio: Audio, step: int, overlap: int) -> Iterator[np.ndarray]:
    """Yield what ``decode`` gives in pieces of ``step + overlap`` samples, which start ``step`` samples apart."""
    blocks = [audio] if isinstance(audio, np.ndarray) else _checked_blocks(_as_span(audio), LONGEST_SCAN_HOURS)
    pending: list[np.ndarray] = []
    pending_samples = 0
    is_first = True
    for block in blocks:
        pending.append(block)
        pending_samples += len(block)
        while pending_samples >= step + overlap:
            samples = np.concatenate(pending) if len(pending) > 1 else pending[0]
            yield samples[: step + overlap]
            pending = [samples[step:]]
            pending_samples -= step
            is_first = False
    if is_first or pending_samples > overlap:
        yield np.concatenate(pending)


def seconds_of(audio: object) -> float:
    """Return the length of samples, of a file or of a span of one; 0 for anything else, or an unreadable file.

    A file's length is found from its packets. The length that it states may be a guess, or wrong.
    """
    if isinstance(audio, np.ndarray):
        return len(audio) / RATE
    if not isinstance(audio, str | Path | FileSpan):
        return 0
    span = _as_span(audio)
    try:
        return max(0, _seconds_up_to(span.path, span.end) - span.start)
    except (av.FFmpegError, OSError, UnreadableFileError):
        return 0


def from_waveform(samples: object, rate: float) -> np.ndarray:
    """Convert samples of any number type to mono float32 at ``RATE``.

    Their shape may be (time), (time, channels) or (channels, time).
    """
    waveform = np.asarray(samples)
    if waveform.dtype.kind not in "fiu" or waveform.ndim not in (1, 2) or not waveform.size:
        raise UnreadableFileError(f"a waveform is numbers of shape (time) or (channels, time), not {waveform.shape}")
    if not 1000 <= rate <= 1e6:
        raise UnreadableFileError(f"a waveform's rate is its samples a second, from 1,000 to a million, not {rate}")
    is_time_first = len(waveform) >= waveform.shape[-1]
    channels = waveform.reshape(len(waveform), -1) if is_time_first else waveform.T
    if len(channels) > LONGEST_HOURS * 3600 * rate:
        raise UnreadableFileError(f"a waveform is longer than the limit of {LONGEST_HOURS} hours; split it")
    mono = _MixDown()(channels.astype(np.float32))
    if waveform.dtype.kind != "f":
        mono = mono / np.float32(2 ** (8 * waveform.itemsize - 1))
    if waveform.dtype.kind == "u":  # as in WAV files, unsigned samples are centred on half their range
        mono = mono - 1
    return mono if rate == RATE else soxr.resample(mono, rate, RATE)


def _as_span(audio: str | Path | FileSpan) -> FileSpan:
    return audio if isinstance(audio, FileSpan) else FileSpan(audio)


def _checked_blocks(span: FileSpan, hours: float) -> Iterator[np.ndarray]:
    """Yield a span's samples in blocks. Raise an error if it is unreadable, empty or longer than ``hours``."""
    too_long = UnreadableFileError(f"{span.path}: longer than the limit of {hours} hours; split it")
    count = 0
    try:
        if _is_far_longer(span, hours * 3600):
            raise too_long
        for block in _span_blocks(span):
            count += len(block)
            if count > hours * 3600 * RATE:
                raise too_long
            yield block
    except (av.FFmpegError, OSError) as error:
        raise UnreadableFileError(f"{span.path}: cannot be read as audio ({error.strerror})") from error
    if not count:
        where = f" from {span.start:g} s on" if span.start else ""
        raise UnreadableFileError(f"{span.path}: there is no audio in it{where}")


def _is_far_longer(span: FileSpan, seconds: float) -> bool:
    """Return whether both a file's header and its packets put a span well past a limit, which saves decoding it."""
    end = span.start + seconds * _LENGTH_MARGIN
    if span.end < end or is_midi(span.path):  # a MIDI file's length is checked as it is read
        return False
    with open_audio(span.path) as container:
        stated_seconds = (container.duration or 0) / av.time_base
    return stated_seconds >= end and _seconds_up_to(span.path, end) >= end


def _seconds_up_to(path: str | Path, most: float) -> float:
    """Return a file's length by its packets, or ``most`` seconds if it is longer."""
    if is_midi(path):
        from coverfuse.features.midi.score import read_score

        return min(most, float(read_score(path).notes["end"].max()))
    total = 0.0
    for link in links_of(path):
        for seconds in _packet_seconds(link):
            total += seconds
            if total >= most:
                return most
    return total


def _packet_seconds(link: str | Path | io.BytesIO) -> Iterator[float]:
    """Yield the seconds of audio in each packet. Of those that state the same duration, only the first are decoded."""
    measured: dict[int, list[float]] = defaultdict(list)
    typical: dict[int | None, float] = {}
    with open_audio(link) as container:
        stream = default_stream(container)
        for packet in read_packets(container, stream) if stream else ():
            if packet.duration in typical:
                yield typical[packet.duration]
                continue
            seconds = sum(frame.samples / frame.sample_rate for frame in decode_packet(packet))
            if packet.duration and seconds:
                measured[packet.duration].append(seconds)
                if len(measured[packet.duration]) == _MEASURED_PACKETS:
                    typical[packet.duration] = statistics.median(measured[packet.duration])
            yield seconds


def _span_blocks(span: FileSpan) -> Iterator[np.ndarray]:
    """Yield the samples from a span's start to its end, in blocks."""
    for position, block in _blocks_from(span.path, span.start):
        first = max(0, round(span.start * RATE) - position)
        last = len(block) if math.isinf(span.end) else round(span.end * RATE) - position
        yield block[first : max(0, last)]
        if last < len(block):
            return


def _blocks_from(path: str | Path, seconds: float) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a file's samples in blocks, from ``seconds`` or before, each with the number of its first sample."""
    if is_midi(path):
        from coverfuse.features.midi.rendering import midi_samples

        yield 0, midi_samples(path)
        return
    position = 0
    for link in links_of(path):
        may_seek = link is path and seconds > _WARM_UP and _can_seek(path, seconds - _WARM_UP)
        with open_audio(link) as container:
            stream = default_stream(container)
            if stream is None:
                continue
            frames = read_frames(container, stream)
            if may_seek:
                landed_at, frames = _seek(container, stream, seconds - _WARM_UP)
                position = round(landed_at * RATE)
            for block in _mono_blocks(frames, is_lossy=not stream.codec_context.codec.lossless):
                yield position, block
                position += len(block)


def _can_seek(path: str | Path, seconds: float) -> bool:
    """Return whether seeking to ``seconds`` lands at a known time that is not too late. If not, we decode up to it."""
    with open_audio(path) as container:
        stream = default_stream(container)
        if stream is None or container.format.name in _BROADCAST_FORMATS:
            return False
        try:
            landed_at, _ = _seek(container, stream, seconds)
        except (av.FFmpegError, OverflowError):
            return False
        return 0 <= landed_at <= seconds + _WARM_UP


def _seek(container: InputContainer, stream: av.AudioStream, seconds: float) -> tuple[float, Iterator[av.AudioFrame]]:
    """Seek to about ``seconds`` after the first sample. Return the time reached, or NaN, and the next frames."""
    opening_frame = next(read_frames(container, stream), None)
    if opening_frame is None or opening_frame.time is None or stream.time_base is None:
        return math.nan, iter(())
    container.seek(int((opening_frame.time + seconds) / stream.time_base), stream=stream)
    frames = read_frames(container, stream)
    frame = next(frames, None)
    if frame is None or frame.time is None:
        return math.nan, iter(())
    return frame.time - opening_frame.time, itertools.chain([frame], frames)


def _mono_blocks(frames: Iterable[av.AudioFrame], *, is_lossy: bool) -> Iterator[np.ndarray]:
    """Convert frames of any rate, layout and sample format to blocks of mono samples at ``RATE``."""
    for (rate, _, _), blocks in itertools.groupby(_gathered(frames), _sample_format):
        to_float = av.AudioResampler("flt")
        resampler = soxr.ResampleStream(rate, RATE, 1)
        mix_down = _MixDown()
        for block in itertools.chain.from_iterable(map(to_float.resample, blocks)):
            channels = block.to_ndarray().reshape(-1, block.layout.nb_channels)
            mono = mix_down(channels.clip(-_LOSSY_PEAK, _LOSSY_PEAK) if is_lossy else channels)
            yield mono if rate == RATE else resampler.resample_chunk(mono)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _sample_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _gathered(frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Join a decoder's thousands of small frames into a few large ones, which are much faster to convert."""
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        try:
            queue.write(frame)
        except ValueError:  # joined files may change their rate, layout or format
            yield from _drained(queue)
            queue = av.AudioFifo()
            queue.write(frame)
        if queue.samples >= _BLOCK:
            yield from _drained(queue)
    yield from _drained(queue)


def _drained(queue: av.AudioFifo) -> list[av.AudioFrame]:
    """Empty a queue into one frame, or into none if it holds nothing."""
    frame = queue.read()
    return [] if frame is None else [frame]


class _MixDown:
    """Averages channels, block by block, and inverts any that has so far correlated negatively with the first.

    Otherwise a miswired channel would cancel whatever is in the middle, which is the voice.
    """

    def __init__(self) -> None:
        self.covariances: np.ndarray | float = 0  # of each channel with the first, as running sums

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        if not np.isfinite(samples.sum()):
            samples = np.nan_to_num(samples, posinf=0, neginf=0)
        if samples.shape[1] == 1:
            return samples[:, 0]
        thinned = samples[::7]
        first_channel = thinned[:, 0] - thinned[:, 0].mean()
        self.covariances = self.covariances + first_channel @ thinned
        weights = np.where(self.covariances < 0, -1, 1) / samples.shape[1]
        return samples @ weights.astype(np.float32)
