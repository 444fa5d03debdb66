"""Reading from iterators, and holding a task's Python at a chosen point."""

import os
import time

from support.clusters import wait_until

import graphspan as gs


def one_shot(dataset):
    return dataset.make_one_shot_iterator().get_next()


def outcomes(session, element, count):
    """The next values of `element`, with an error's class in the place of a step that failed."""
    results = []
    for _ in range(count):
        try:
            value = session.run(element)
            results.append(value if isinstance(value, bytes) else value.tolist())
        except gs.errors.OpError as error:
            results.append(type(error))
    return results


def drain(session, element):
    values = []
    while True:
        try:
            values.append(session.run(element).tolist())
        except gs.errors.OutOfRangeError:
            return values


def failing_at(position, kind):
    """A function for `map` that passes int64 values on, but raises `kind` for one."""

    def check(value):
        if value == position:
            raise kind(f"no {value}")
        return value

    return lambda x: gs.py_func(check, [x], gs.int64)


class Gate:
    """An event that crosses processes, as files in a folder."""

    def __init__(self, folder):
        self.folder = folder

    def function(self, first_held=0):
        """A function to ship. It notes and returns its argument; from `first_held`, once opened."""
        folder = self.folder

        def passage(value):
            (folder / f"reached-{value}").touch()
            while value >= first_held and folder.exists() and not (folder / "open").exists():
                time.sleep(0.005)
            return value

        return passage

    def stage(self, first_held=0):
        """The same, as a function for `map`."""
        return lambda x: gs.py_func(self.function(first_held), [x], gs.int64)

    def reached(self):
        return sorted(int(path.name.split("-")[1]) for path in self.folder.glob("reached-*"))

    def wait_for(self, value):
        wait_until(lambda: value in self.reached())

    def open(self):
        (self.folder / "open").touch()


def process_id():
    """A node whose value is the id of the process that runs it."""
    return gs.py_func(lambda: os.getpid(), [], gs.int64)


def helper_threads(session, task):
    """The task's threads for pipelines and the user's Python, less the one that counts them."""

    def count():
        import threading

        names = ("graphspan-pipeline", "graphspan-stream", "graphspan-python")
        return sum(thread.name in names for thread in threading.enumerate()) - 1

    with gs.device(task):
        return session.run(gs.py_func(count, [], gs.int64))
