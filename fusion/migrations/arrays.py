"""Converts the arrays that an index saved under an older version of a modality. No track's file is read.

The modalities are imported only when there is something to convert, as the registry imports them only on demand.
"""

from dataclasses import replace

import numpy as np

from coverfuse.features.arrays import Representation, unpack_text
from coverfuse.features.base import Modality
from coverfuse.features.collection import Collection


def upgraded_arrays(modality: Modality, collection: Collection, version: int) -> Representation:
    """Return today's arrays for a ``collection`` whose arrays were saved at this ``version`` of the modality.

    A built-in modality's older formats are converted here. The modality's own ``upgrade`` then does the rest.
    """
    if version == 1 and modality.version > 1:
        collection = replace(collection, arrays=_from_version_1(modality, collection))
    return modality.upgrade(collection, version)


def _from_version_1(modality: Modality, collection: Collection) -> Representation:
    from coverfuse.features.lyrics.modality import Lyrics
    from coverfuse.features.metadata.modality import Metadata
    from coverfuse.features.phonemes.modality import Phonemes

    if isinstance(modality, Lyrics):
        return _lyrics_from_version_1(collection)
    if isinstance(modality, Phonemes):
        return _phonemes_from_version_1(collection)
    if isinstance(modality, Metadata):
        return _metadata_from_version_1(collection)
    return collection.arrays


def _lyrics_from_version_1(collection: Collection) -> Representation:
    """Rebuild the words' arrays, and whiten Whisper's states. Version 1 kept a text only as its ``letters``."""
    from coverfuse.features.lyrics.modality import represent_words
    from coverfuse.features.lyrics.whitening import whitened_states

    letters = collection.array("letters")
    word_arrays = represent_words(list(map(unpack_text, letters)))
    windows = whitened_states(collection, collection.array("windows"))
    return collection.arrays | word_arrays | {"text": letters, "windows": windows}


def _phonemes_from_version_1(collection: Collection) -> Representation:
    """Rebuild the bags of n-grams from the phones, with today's weights."""
    from coverfuse.features.phonemes.modality import ngram_bag

    bags = [None if numbers is None else ngram_bag(numbers) for numbers in collection.array("numbers")]
    return collection.arrays | {"bag": bags}


def _metadata_from_version_1(collection: Collection) -> Representation:
    """Drop the arrays of tracks whose only title names no song. Version 1 took such a title for a real one."""
    from coverfuse.features.metadata.modality import untitled_tracks

    is_untitled = np.array(untitled_tracks(collection), bool) & ~collection.has("video_title")
    converted = {}
    for name, arrays in collection.arrays.items():
        converted[name] = [None if is_dropped else array for array, is_dropped in zip(arrays, is_untitled, strict=True)]
    return converted
