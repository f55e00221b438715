"""Fixtures. All data here is synthetic, and made from fixed seeds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from coverfuse.synthetic.performance import write_performance
from coverfuse.synthetic.songbook import SONGS

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

WORDS = """river stone window morning silver garden thunder paper candle harbour winter orange pocket ladder violet
marble engine feather shadow button island copper meadow lantern whistle basket mirror planet cotton anchor valley
pepper ribbon tunnel velvet walnut yellow zebra castle dolphin forest guitar honey jungle kettle lemon magnet""".split()


@pytest.fixture(scope="session", autouse=True)
def store(tmp_path_factory):
    """One store for the whole run, and never the user's own."""
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COVERFUSE_STORE", str(folder))
        yield folder


def make_chroma(work, version, frames=160):
    """A work's chord sequence, in the version's own key and tempo, with noise."""
    tune, own = np.random.default_rng(work), np.random.default_rng([work, version])
    roots = np.repeat(tune.integers(12, size=60), tune.integers(2, 6, size=60))
    chords = sum(np.eye(12)[(roots + step) % 12] * weight for step, weight in ((0, 1), (4, 0.6), (7, 0.8)))
    times = (np.arange(frames) * own.uniform(0.9, 1.1)).astype(int) % len(chords)
    return np.roll(chords[times], own.integers(12), 1) + 0.5 * own.random((frames, 12))


def make_tracks(works=14, versions=3, first=0):
    rows = []
    for work in range(first, first + works):
        tune = np.random.default_rng(work)
        words, name = tune.choice(WORDS, 50), " ".join(tune.choice(WORDS, 3, replace=False)).title()
        for version in range(versions):
            own = np.random.default_rng([work, version])
            heard = np.where(own.random(len(words)) < 0.25, own.choice(WORDS, len(words)), words)
            rows.append(
                {
                    "id": f"t{work}-{version}",
                    "work": f"w{work}",
                    "title": name + ["", " (Live)", " [Official Video]"][version % 3],
                    "lyrics": " ".join(heard),
                    "language": "en",
                    "chroma": make_chroma(work, version),
                    "chroma_rate": 2.153,
                }
            )
    return pd.DataFrame(rows)


@pytest.fixture
def tracks():
    return make_tracks()


@pytest.fixture(scope="session")
def tracks_file(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("table"), make_tracks()
    for name, chroma in zip(table["id"], table["chroma"], strict=True):
        np.save(folder / f"{name}.npy", chroma)
    table.assign(chroma=table["id"] + ".npy").to_csv(folder / "tracks.csv", index=False)
    return folder / "tracks.csv"


@pytest.fixture(scope="session")
def songs(tmp_path_factory):
    """A folder for each of four works, with two sung versions in it."""
    folder = tmp_path_factory.mktemp("songs")
    for work, song in enumerate(SONGS[:4]):
        for version in range(2):
            write_performance(folder / f"work{work}" / f"take{version}.flac", song, 10 * work + version)
    return folder


@pytest.fixture(scope="session")
def real_data():
    if "COVERFUSE_DATA" not in os.environ:
        pytest.skip("COVERFUSE_DATA does not name the folder of real data")
    return Path(os.environ["COVERFUSE_DATA"])


HOSTILE = '<img src=x onerror="document.title=1"> & $x$ </b>'
# Elements that reach past the window, or whose content is cut off.
CLIPPED = """return [...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > innerWidth
    || (e.clientWidth && e.scrollWidth > e.clientWidth + 1)).map(e => e.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Opens a page at 1,300 px, checks that it is whole and that nothing in it is clipped, and returns its body."""
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*flags.split(), "disable-sync", "window-size=1300,900", *(["no-sandbox"] if is_root else [])]:
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('chromium')}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:

        def open_page(path):
            driver.get(path.as_uri())
            assert driver.execute_script(CLIPPED) == []
            assert driver.execute_script("return [...document.images].every(image => image.naturalWidth)")
            assert driver.title.startswith("coverfuse")
            return driver.find_element("tag name", "body")

        yield open_page


def cli(*arguments, **options):
    command = [sys.executable, "-m", "coverfuse", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def pair_scores(run, column="score"):
    return run.set_index(["query", "candidate"])[column].sort_index()
