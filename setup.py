"""Installs the four source folders as one package. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

FOLDERS = {
    "coverfuse": "fusion",
    "coverfuse.features": "features",
    "coverfuse.models": "models",
    "coverfuse.eval": "eval",
}
SUBPACKAGES = [f"{package}.{name}" for package, folder in FOLDERS.items() for name in find_packages(folder)]

setup(package_dir=FOLDERS, packages=[*FOLDERS, *SUBPACKAGES])
