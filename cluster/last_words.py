"""What the processes of a cluster that did not start have said, without Ray's chatter."""

import contextlib
import re
from pathlib import Path

_MOST_CHARACTERS = 2000
_MOST_LOGS = 3
_CHATTER = re.compile(
    r"""
      ^:(job_id|actor_name|task_name):  # Says whose log it is.
    | ^\[\d{4}-\S+\ \S+\ [IW]\ |\ logging\.cc:  # From Ray's native code, short of an error.
    | ^(PC:)?\s+@\ |^\*\*\*\ SIG|^Extension\ modules:  # Around the Python stack of a crash.
    | ^\ \ File\ "(<frozen\ |.*/ray/(_private|util)/).*\d\ in\  # In that stack.
    | A\ worker\ died\ or\ was\ killed
    """,
    re.VERBOSE,
)


def last_words(folder: Path) -> str:
    """The ends of the error logs of the launcher in `folder`, and of its private Ray."""
    texts: dict[str, str] = {}
    for log in (folder / "launcher.log", *sorted(folder.glob("ray/session_latest/logs/*.err"))):
        with contextlib.suppress(OSError):
            lines = log.read_text(errors="replace").splitlines()
            if said := [line for line in lines if line and not _CHATTER.search(line)]:
                text = "\n".join(said)[-_MOST_CHARACTERS:]
                texts.setdefault(re.sub(r"\d+", "", text), text)  # Tasks tend to fail alike.
    return "\n".join(list(texts.values())[:_MOST_LOGS])
