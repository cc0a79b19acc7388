"""Lets the `runner` command handle names outside ASCII whatever the locale."""

import io
import os
import sys


def use_unicode() -> None:
    """Restarts Python in its UTF-8 mode if the locale is plain C, and makes printing safe.

    Python fixes the encoding of arguments and file names when it starts, and in ASCII it cannot
    open `gâteau/` at all. Under another locale, a character that it lacks is printed as an escape.
    """
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONUTF8": "1"})
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
