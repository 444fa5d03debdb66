"""Passing what the user's Python prints on a task to the session that ran it."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

# What one session may print in a second on one task. Nothing slows a printer down, so without a
# limit its text would pile up in the master.
_MAX_CHARACTERS_PER_S = 1 << 20
_MAX_LINE = 1 << 16
_STREAMS = ("stdout", "stderr")


class _Capture(threading.local):
    output: "Output | None" = None

    def __init__(self) -> None:
        self.unsent = dict.fromkeys(_STREAMS, "")


_capture = _Capture()
_installing = threading.Lock()


class Output:
    """Where one session's text goes. `send` takes "stdout" or "stderr" and the text."""

    def __init__(self, send: Callable[[str, str], None]) -> None:
        self._send = send
        self._second = 0
        self._room = 0

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Take what this thread writes to `sys.stdout` and `sys.stderr`, line by line."""
        with _installing:
            for name in _STREAMS:
                if not isinstance(getattr(sys, name), _Stream):
                    setattr(sys, name, _Stream(name, getattr(sys, name)))
        _capture.output = self
        try:
            yield
        finally:
            _capture.output = None
            for name in _STREAMS:
                self.flush(name)

    def flush(self, stream: str) -> None:
        """Send what this thread has written."""
        text, _capture.unsent[stream] = _capture.unsent[stream], ""
        if (second := int(time.monotonic())) != self._second:
            self._second, self._room = second, _MAX_CHARACTERS_PER_S
        if text and self._room > 0:
            # Surrogates cannot travel.
            self._send(stream, text[: self._room].encode(errors="backslashreplace").decode())
            self._room -= len(text)
            if self._room <= 0:
                self._send("stderr", "\n[graphspan: a task prints too much; some is left out]\n")


class _Stream:
    """Stands in for a standard stream, which still gets the text of all other threads."""

    def __init__(self, name: str, original: TextIO) -> None:
        self._name = name
        self._original = original

    def write(self, text: str) -> int:
        if _capture.output is None:
            return self._original.write(text)
        _capture.unsent[self._name] += text
        if "\n" in text or len(_capture.unsent[self._name]) > _MAX_LINE:
            self.flush()
        return len(text)

    def writelines(self, lines: Iterator[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        if _capture.output is None:
            self._original.flush()
        else:
            _capture.output.flush(self._name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
