"""The error for a port that cannot be had, which the launcher and the master both raise."""

import errno
import os

from graphspan import errors
from graphspan.wire.address import Address


def listening_error(address: Address, error: OSError) -> errors.OpError:
    """The error for a master that cannot have its address."""
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    fix = "port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "bind address"
    return errors.FailedPreconditionError(
        message=f"the master cannot listen on {address.host}:{address.port}: {cause}.",
        remedy=f"choose another {fix}.",
    )
