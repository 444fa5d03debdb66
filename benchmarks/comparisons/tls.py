"""A workload of the suite over TCP, with and without TLS."""

import tempfile
from pathlib import Path

import trustme

from benchmarks import timing
from benchmarks.results import Timing
from benchmarks.suite import SUITE
from benchmarks.systems import graphspan


def measure(seconds: float, name: str, encrypts: bool) -> Timing:
    workload = SUITE[name].workload
    with tempfile.TemporaryDirectory() as folder:
        tls = _certificates(Path(folder)) if encrypts else False
        with graphspan.start_over(workload, "tcp", tls) as program:
            workload.check(program)
            return timing.measure(program, workload.feeds(), seconds)


def _certificates(folder: Path) -> dict[str, Path]:
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    blobs = {
        "cert": issued.cert_chain_pems[0],
        "key": issued.private_key_pem,
        "ca": authority.cert_pem,
    }
    for role, blob in blobs.items():
        blob.write_to_path(folder / role)
    return {role: folder / role for role in blobs}
