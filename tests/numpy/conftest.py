"""Every test here splits even the smallest Array, and fails if anything falls back to NumPy."""

import warnings

import pytest
from support.arrays import DEVICES

import graphspan as gs
import graphspan.numpy as gnp


@pytest.fixture(autouse=True)
def session(monkeypatch):
    monkeypatch.setattr(gnp.options, "split_bytes", 0)
    config = gs.ConfigProto(device_count={"CPU": DEVICES, "GPU": 0})
    with gs.Session(graph=gs.Graph(), config=config) as opened, warnings.catch_warnings():
        warnings.simplefilter("error", gnp.TransferWarning)
        yield opened
