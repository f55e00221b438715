"""``python -m coverfuse``."""

from coverfuse.cli import main

main()
