"""Running cells in a real ipykernel."""

import ast
import contextlib
import os
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_client import KernelManager

import graphspan as gs

TIMEOUT_S = 110


@dataclass
class Cell:
    """What a notebook would show under a cell."""

    stdout: str = ""
    stderr: str = ""
    # The last expression and any figure, by MIME type.
    shown: dict = field(default_factory=dict)
    error: str = ""


class Kernel:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client
        self.pid = self.value("__import__('os').getpid()")

    def attempt(self, code, interrupt_at=None):
        """Run a cell. Press the stop button once it has printed `interrupt_at`."""
        cell = Cell()

        def note(message):
            nonlocal interrupt_at
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                setattr(cell, content["name"], getattr(cell, content["name"]) + content["text"])
            elif kind in ("execute_result", "display_data"):
                cell.shown |= content["data"]
            elif kind == "error":
                cell.error = f"{content['ename']}: {content['evalue']}"
            if interrupt_at is not None and interrupt_at in cell.stdout:
                interrupt_at = None
                self._manager.interrupt_kernel()

        # The hook gets only the messages that belong to this cell.
        self._client.execute_interactive(
            textwrap.dedent(code), output_hook=note, stop_on_error=False, timeout=TIMEOUT_S
        )
        return cell

    def run(self, code):
        cell = self.attempt(code)
        assert not cell.error, cell.error
        return cell

    def value(self, code):
        """The cell's last expression, which must show as a literal."""
        return ast.literal_eval(self.run(code).shown["text/plain"])


@contextlib.contextmanager
def started_kernel():
    paths = [str(Path(gs.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    # Unix sockets, so that no port can clash; their paths must be short.
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", ip=f"{folder}/kernel")
        settings = {"PYTHONPATH": os.pathsep.join(paths), "IPYTHONDIR": folder}
        manager.start_kernel(cwd=folder, env=os.environ | settings)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(TIMEOUT_S)
            yield Kernel(manager, client)
        finally:
            client.stop_channels()
            manager.shutdown_kernel()
