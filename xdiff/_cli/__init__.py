"""The work of the ``xdiff`` command. ``_xdiff_command.py`` reads its arguments."""
