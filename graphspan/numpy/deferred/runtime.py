"""One session's pending work, and when it runs."""

import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from graphspan import errors
from graphspan.graph.device_spec import DeviceSpec
from graphspan.numpy.deferred.batches import Batch, Pending, in_order
from graphspan.numpy.deferred.programs import nbytes_of, weight_of
from graphspan.numpy.deferred.steps import StepFailedError, Steps
from graphspan.numpy.deferred.values import Call, Failure, Value
from graphspan.protocol.settings import default_task, task_of
from graphspan.sharding.mesh import Mesh

if TYPE_CHECKING:
    from graphspan.session.session import Session

# A batch is full at this many calls. A step's own cost is then small beside theirs.
BATCH_WEIGHT = 128
# So many bytes of results count as one more call, which bounds a batch's time and memory.
_BYTES_PER_WEIGHT = 16 << 20
# These will happen again, however often the work is tried.
_LASTING = (
    errors.InvalidArgumentError,
    errors.FailedPreconditionError,
    errors.DataLossError,
    errors.NotFoundError,
    errors.PermissionDeniedError,
)


class Runtime:
    """Safe on any number of threads. It holds no reference to its session, or to any value.

    Work that was interrupted, or that failed for a passing cause, leaves the queue but stays
    pending. It runs once something needs it.
    """

    def __init__(self, session: "Session") -> None:
        # The functions that have been reported as running in NumPy.
        self.warned: set[str] = set()
        self._session = weakref.ref(session)
        self._lock = threading.RLock()
        self._steps = Steps()
        self._mesh: Mesh | None = None
        self._queue: list[Pending] = []
        self._calls = self._bytes = 0
        # The place in the user's code and the primitive, of the first call and of the last.
        self._first: tuple[Any, Any] = None, None
        self._last: tuple[Any, Any] = None, None
        # The first call's place has come up again, so the batch is part of a loop.
        self._repeats = False
        self._is_alone = False

    @property
    def mesh(self) -> Mesh:
        """A device of each task of the default job; or if that is one task, all its devices."""
        with self._lock:
            if self._open_session()._remote.was_resized():
                self._mesh = None
            if self._mesh is None:
                self._mesh = _default_mesh(
                    [own.name for own in self._open_session().list_devices()]
                )
            return self._mesh

    def _open_session(self) -> "Session":
        session = self._session()
        if session is None or session._closed:
            raise RuntimeError(
                "this Array's session is closed, and its data went with it; fetch what you need "
                "with np.asarray(array) while the session is open"
            )
        return session

    def add(self, call: Call, results: Sequence[Value], place: int) -> None:
        """Queue a call, which `place` locates within its line of the user's code."""
        site, weight = (call.origin, place), weight_of(call.primitive)
        with self._lock:
            if self._queue and (self._is_alone or self._ends_before(site, call, weight)):
                self._flush()
            if not self._queue:
                self._open_session()
                self._first, self._calls, self._bytes = (site, call.primitive), 0, 0
                # A large function has its own plan, whatever comes before and after it.
                self._is_alone = weight >= BATCH_WEIGHT // 2
            self._repeats = bool(self._queue) and (self._repeats or self._is_start(site, call))
            self._last = site, call.primitive
            self._calls += weight
            for value in results:
                self._bytes += nbytes_of(value.kind)
                self._queue.append(weakref.ref(value))

    def _ends_before(self, site: Any, call: Call, weight: int) -> bool:
        """A full batch ends where it began, so that a loop's batches are alike and share a plan."""
        fill = (self._calls + self._bytes // _BYTES_PER_WEIGHT) // BATCH_WEIGHT
        if not fill:
            return weight >= BATCH_WEIGHT // 2
        last = self._last[0]
        begins_statement = (
            site[0] != last[0] or site[1] < last[1] or (site, call.primitive) == self._last
        )
        is_overdue = fill > self._repeats and begins_statement
        return self._is_start(site, call) or is_overdue or self._calls >= 3 * BATCH_WEIGHT

    def _is_start(self, site: Any, call: Call) -> bool:
        first, primitive = self._first
        return bool(site == first and (site != self._last[0] or call.primitive == primitive))

    def _flush(self) -> None:
        queue, self._queue = self._queue, []
        self._run(in_order(queue), None, True)

    def evaluate(self, value: Value, alone: bool = False) -> None:
        """Compute a value, and unless it is to run `alone`, all that is queued. Raises OpError."""
        with self._lock:
            if value.call is not None:
                self._run_with(value, None, True, alone)
        if isinstance(value.data, Failure):
            raise value.data.error()

    def fetch(self, value: Value, keeps: bool) -> NDArray[Any]:
        """The caller's own copy. Unless it `keeps` a pending value, that is not stored."""
        with self._lock:
            if self._is_alone and self._queue and value.call is not None:
                self.evaluate(value) if keeps else self._flush()
            is_there = value.is_on_client or isinstance(value.data, Failure)
            array = None if is_there else self._run_with(value, value, keeps, value.call is None)
        if isinstance(value.data, Failure):
            raise value.data.error()
        return value.data.copy() if array is None else array

    def _run_with(
        self, needed: Value, wanted: Value | None, keeps: bool, alone: bool
    ) -> NDArray[Any] | None:
        own = [weakref.ref(needed)]
        if not alone and self._queue:
            queue, self._queue = self._queue, []
            try:
                return self._run(in_order(queue + own), wanted, keeps)
            except (errors.UnavailableError, errors.ResourceExhaustedError):
                pass  # The other work may be all that needs that task, or that much memory.
        return self._run(in_order(own), wanted, keeps)

    def _run(
        self, pending: Sequence[Pending], wanted: Value | None, keeps: bool
    ) -> NDArray[Any] | None:
        """A call that fails takes only the values that depend on it. The others run again."""
        while True:
            batch = Batch(pending, wanted, keeps)
            if not batch.program.outputs:
                return None
            mesh = self.mesh
            try:
                arrays = self._steps.run(self._open_session(), mesh, batch)
                return arrays[-1] if batch.fetched and batch.fetched[-1] is wanted else None
            except StepFailedError as failed:
                failure, serials = Failure.of(failed.error), [own.serial for own in batch.calls]
                # A resize may have taken a task of the mesh just then.
                if isinstance(failed.error, _LASTING) and (
                    self.mesh != mesh or _settle(failed, batch)
                ):
                    continue
            finally:
                del batch
            if len(serials) < 2 or failure.kind is not errors.ResourceExhaustedError:
                raise failure.error()
            # A step may begin work early, and so hold more at once than the program would.
            middle = serials[len(serials) // 2]
            self._run([own for own in pending if _serial(own) < middle], None, True)


def _serial(pending: Pending) -> float:
    value = pending()
    return value.call.serial if value and value.call else float("inf")


def _settle(failed: StepFailedError, batch: Batch) -> bool:
    """Mark the values at fault, and return whether there are any."""
    values = [value for value in batch.values if value.call is failed.call]
    values += [] if failed.input is None else [batch.inputs[failed.input]]
    for value in values:
        value.settle(Failure.of(failed.error))
    return bool(values)


def _default_mesh(devices: Sequence[str]) -> Mesh:
    job = DeviceSpec.from_string(default_task([*map(task_of, devices)])).job
    own = [name for name in devices if DeviceSpec.from_string(name).job == job]
    names = list(dict.fromkeys(map(task_of, own)))
    if len(names) == 1 and len(best := [n for n in own if "GPU:" in n] or own) > 1:
        names = best if job != "localhost" else [_local_name(name) for name in best]
    return Mesh({"rows": len(names)}, names)


def _local_name(device: str) -> str:
    spec = DeviceSpec.from_string(device)
    return f"/device:{spec.device_type}:{spec.device_index}"


_making = threading.Lock()


def runtime_of(session: "Session") -> Runtime:
    """It is made at its first use."""
    if session._arrays is None:
        with _making:
            session._arrays = session._arrays or Runtime(session)
    runtime: Runtime = session._arrays
    return runtime
