import filecmp

import numpy as np
import pytest
import zarr

import graphspan as gs
import graphspan.numpy as gnp

# 48 MB, of which each worker can hold its half, and not two copies of that.
SHAPE, LIMIT = (12_001, 1000), "40MB"


def test_an_array_larger_than_a_workers_limit_is_drawn_saved_and_loaded(tmp_path):
    host = np.random.default_rng(1).standard_normal(SHAPE, np.float32)
    np.save(theirs := tmp_path / "theirs.npy", host)
    jobs = {"worker": gs.JobSpec(tasks=2, memory_limit=LIMIT)}
    with gs.LocalCluster(jobs) as cluster, gs.Session(cluster.target) as session:
        np.save(tmp_path / "ours", gnp.random.default_rng(1).standard_normal(SHAPE, np.float32))
        assert filecmp.cmp(tmp_path / "ours.npy", theirs, shallow=False)
        gnp.save_zarr(tmp_path / "ours.zarr", session.load(theirs), (700, 300))
        assert np.array_equal(zarr.open_array(tmp_path / "ours.zarr")[...], host)
        assert str(session.load(tmp_path / "ours.zarr")) == str(host)
        with pytest.raises(gs.errors.ResourceExhaustedError, match="memory_limit"):
            session.load(theirs, gs.Mesh({"rows": 1}).split())
        with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
            session.load(tmp_path / "absent.npy")
