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
# The stack of a crash begins with the frame that crashed. A master and a task differ in the rest.
_CALLERS = re.compile(r'(\n  File ".*", line \d* in .*)(?:\n  File ".*", line \d* in .*)+')


def last_words(folder: Path) -> str:
    """The ends of the error logs of the launcher in `folder`, and of its private Ray."""
    texts: dict[str, str] = {}  # By what they say, without numbers: tasks tend to fail alike.
    for log in (folder / "launcher.log", *sorted(folder.glob("ray/session_latest/logs/*.err"))):
        with contextlib.suppress(OSError):
            written = log.read_text(errors="replace")
            if text := _without_chatter(written):
                # Its process may be in the middle of a line.
                whole = _without_chatter(written.rpartition("\n")[0]) or text
                key = re.sub(r"\d+", "", whole)
                if key not in texts or whole == text:
                    texts[key] = text[-_MOST_CHARACTERS:]
    # One that is only the start of another has yet to write the rest.
    complete = [a for a in texts if not any(b != a and b.startswith(a) for b in texts)]
    distinct = {_CALLERS.sub(r"\1", key): texts[key] for key in complete}
    return "\n".join([*distinct.values()][:_MOST_LOGS])


def _without_chatter(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if line and not _CHATTER.search(line))
