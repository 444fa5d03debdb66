"""Keeping IPython's output history from holding on to a cluster that its user has replaced."""

import re
import sys
import weakref
from typing import Any

_HISTORY_NAME = re.compile(r"_{1,3}|_\d+")


def remember_weakly(shown: object) -> None:
    """Once this cell has ended, have `Out` and `_` refer weakly to an object that has a name.

    Otherwise a cell that starts a cluster and shows it would leave one running each time.
    """
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        return
    reference = weakref.ref(shown)

    def after_cell(result: Any) -> None:
        shell.events.unregister("post_run_cell", after_cell)
        shown = reference()
        names = [name for name, value in list(shell.user_ns.items()) if value is shown]
        if shown is None or all(map(_HISTORY_NAME.fullmatch, names)):
            return
        proxy = weakref.proxy(shown)
        for table in (shell.user_ns, shell.user_ns_hidden, vars(shell.displayhook)):
            for name in filter(_HISTORY_NAME.fullmatch, list(table)):
                if table[name] is shown:
                    table[name] = proxy
        outputs = shell.history_manager.output_hist
        outputs.update({number: proxy for number, value in outputs.items() if value is shown})

    shell.events.register("post_run_cell", after_cell)
