"""`graphspan.numpy` with every Array split over three devices, for the Array API's test suite."""

import sys

import graphspan as gs
import graphspan.numpy as gnp

gnp.options.split_bytes = 0
session = gs.InteractiveSession(config=gs.ConfigProto(device_count={"CPU": 3, "GPU": 0}))
sys.modules[__name__] = gnp
