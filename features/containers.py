"""Opening media files with the FFmpeg that PyAV brings: their audio stream, their tags and their frames."""

import io
import itertools
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition

# Named containers only: FFmpeg would also follow a playlist that is dressed up as audio.
_FORMATS = """wav w64 aiff caf au voc nistsphere ircam iff dsf flac wv ape tta tak shn mlp truehd mp3 aac loas ac3 eac3
    dts dtshd amr mpc mpc8 oma mov ogg matroska asf avi flv rm mpeg mpegts mxf nut dv wtv""".split()
_OPTIONS = {"format_whitelist": ",".join(_FORMATS), "protocol_whitelist": "file"}
_NARRATION = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions
_OGG_PAGE = b"OggS\0"
_OGG_FIRST_PAGE = b"OggS\0\2" + bytes(8)
_MOST_FAILED_READS = 1000  # in a row, after which the rest of a damaged file is given up


def open_audio(source: str | Path | io.BytesIO) -> InputContainer:
    """Open a file for reading. Its content tells the container, whatever the file is called."""
    file = source if isinstance(source, io.BytesIO) else str(Path(source).absolute())
    return av.open(file, "r", container_options=_OPTIONS)


def default_stream(container: InputContainer) -> av.AudioStream | None:
    """Return the audio stream that a player would choose, or None if none can be decoded.

    That is the one marked as the default. Among equals, it is the first that is not marked as a commentary.
    """

    def preference(stream: av.AudioStream) -> tuple[bool, bool, bool]:
        has_packets = bool(stream.codec_context.sample_rate)  # a broadcast may list a stream that it never sends
        return has_packets, bool(stream.disposition & Disposition.default), not stream.disposition & _NARRATION

    decodable = [stream for stream in container.streams.audio if stream.codec_context is not None]
    return max(decodable, key=preference, default=None)


def has_audio(path: str | Path) -> bool:
    """Return whether a file opens, and has an audio stream."""
    try:
        with open_audio(path) as container:
            return default_stream(container) is not None
    except av.FFmpegError:
        return False


def read_tags(path: str | Path) -> dict[str, str]:
    """Return a file's tags under lower-case names; none if it cannot be opened, which decoding will report.

    Bytes that are not UTF-8 become U+FFFD, the replacement character.
    """
    try:
        with open_audio(path) as container:
            tags = list(container.metadata.items())
            stream = default_stream(container)
            # Ogg keeps a song's tags in its stream. In a video, a stream's title is a name such as "Stereo".
            if stream is not None and (container.format.name == "ogg" or len(container.streams) == 1):
                tags = [*stream.metadata.items(), *tags]
    except av.FFmpegError:
        return {}
    return {name.lower(): re.sub("[\ud800-\udfff]", "\ufffd", value) for name, value in tags}


def links_of(path: str | Path) -> Iterator[str | Path | io.BytesIO]:
    """Yield the path itself; or each link of a chained Ogg, which is how a radio stream is saved.

    FFmpeg alone would stop where a link has another format than the one before.
    """
    bounds = _link_bounds(path)
    if not bounds:
        yield path
    for start, end in itertools.pairwise(bounds):
        with Path(path).open("rb") as file:
            file.seek(start)
            link = io.BytesIO(file.read(end - start))
        yield link


def _link_bounds(path: str | Path) -> list[int]:
    """Return the byte at which each link of a chained Ogg starts, and the file's size; nothing for any other file."""
    with Path(path).open("rb") as file:
        if file.read(len(_OGG_PAGE)) != _OGG_PAGE:
            return []
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            first_pages = [match.start() for match in re.finditer(_OGG_FIRST_PAGE, data)]
            # Streams that play together, such as sound and pictures, have their first pages in a row.
            starts = [
                page for before, page in itertools.pairwise(first_pages) if data.find(_OGG_PAGE, before + 1) < page
            ]
            return [0, *starts, len(data)] if starts else []


def read_packets(container: InputContainer, stream: av.AudioStream) -> Iterator[av.Packet]:
    """Yield a stream's packets from the container's present position, reading on past damage."""
    failures = 0
    while failures < _MOST_FAILED_READS:
        try:
            for packet in container.demux(stream):
                failures = 0
                yield packet
            return
        except av.InvalidDataError:
            failures += 1


def decode_packet(packet: av.Packet) -> list[av.AudioFrame]:
    """Return a packet's frames; none if it is damaged, or is a tag in mid-stream. Players go on too."""
    try:
        return packet.decode()
    except av.FFmpegError:  # each decoder has error codes of its own
        return []


def read_frames(container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    """Yield a stream's decoded frames from the container's present position."""
    for packet in read_packets(container, stream):
        yield from decode_packet(packet)
