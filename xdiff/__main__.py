"""``python -m xdiff``."""

from _xdiff_command import main

raise SystemExit(main())
