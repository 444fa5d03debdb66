"""Variables that belong to one session, beside those that it shares."""

import pytest
from support.clusters import held, wait_until

import graphspan as gs


@pytest.mark.parametrize("how", ["plain", "sharded", "automatic"])
def test_they_are_not_shared_and_go_with_their_session(cluster, fresh_graph, how):
    sharding = gs.Mesh({"rows": 2}).split("rows") if how == "sharded" else None
    config = gs.ConfigProto(auto_placement=gs.AutoPlacement() if how == "automatic" else None)
    with gs.container(gs.SESSION_CONTAINER):
        own = gs.Variable([1, 2], name="own", sharding=sharding)
    shared = gs.Variable(5, name="beside_own")

    def names(session):
        return {info.name for info in session.list_variables()} & {"own", "beside_own"}

    before = held(cluster, "variable_bytes")
    with gs.Session(cluster.target, config=config) as first:
        first.run(gs.global_variables_initializer())
        with gs.Session(cluster.target, config=config) as second:
            assert (names(first), names(second)) == ({"own", "beside_own"}, {"beside_own"})
            with pytest.raises(gs.errors.FailedPreconditionError):
                second.run(own)
            second.run(own.assign([3, 4]))
            assert first.run(own).tolist() == [1, 2]
            first.free_variables([own, shared])
            assert (names(first), names(second)) == (set(), {"own"})
    wait_until(lambda: held(cluster, "variable_bytes") <= before)


def test_a_session_shows_a_copy_of_its_config():
    with gs.Session(config=gs.ConfigProto(isolate_session_state=True)) as session:
        session.config.isolate_session_state = False
        assert session.config.isolate_session_state
