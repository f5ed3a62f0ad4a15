"""The version, alone in a file that the build and the command read without importing xdiff."""

VERSION = "0.2.0"
