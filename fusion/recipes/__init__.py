"""The scripts that rebuild the bundled models. Run one as ``python -m coverfuse.recipes.NAME``."""
