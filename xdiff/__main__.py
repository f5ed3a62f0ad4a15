"""``python -m xdiff``."""

from _xdiff_command import script

raise SystemExit(script())
