"""Messages keep their names and types on the way."""

import msgpack
import pytest

import graphspan as gs
from graphspan.protocol import messages
from graphspan.protocol.locations import VariableLocation
from graphspan.protocol.placement import Goal, Profile, TaskTraits
from graphspan.protocol.requests import Answer, ErrorRecord
from graphspan.protocol.settings import Optimizations, SessionSettings
from graphspan.protocol.typed import decode
from graphspan.wire.address import Address
from graphspan.wire.framing.frames import ProtocolError


def travelled(message):
    return decode(msgpack.unpackb(msgpack.packb(message.encode()), use_list=False))


def test_records_within_records_arrive_with_their_names():
    goal = Goal("throughput", Profile(links=(("a", "b", 1.0, 2.0),)))
    settings = SessionSettings(optimizations=Optimizations(True), auto_placement=goal)
    arrived = travelled(messages.Open(settings, id=7))
    assert (arrived.id, arrived.settings, arrived.former) == (7, settings, None)
    assert arrived.settings.optimizations.merge_duplicates
    assert arrived.settings.auto_placement.profile.links == goal.profile.links


def test_optional_records_and_sequences_of_them_arrive_with_their_names():
    location = VariableLocation("", "w", "float32", (2, None), "/cpu:0", 5)
    arrived = travelled(messages.Join("t", 1, Address("h", 80), TaskTraits(), 2, 0, [location]))
    assert arrived.address.port == 80
    assert [variable.shape for variable in arrived.variables] == [(2, None)]


def test_a_result_has_the_type_that_its_request_declares():
    answer = travelled(Answer(result=[messages.Process("t", Address("h", 80), 1, True, 0, {})]))
    assert [process.address.host for process in messages.Status.result_in(answer)] == ["h"]
    assert messages.Clocks.result_in(travelled(Answer())) is None


def test_an_error_keeps_its_class_node_and_remedy():
    error = messages.node_error(gs.errors.NotFoundError, 3, "it is gone.", "make it again.")
    with pytest.raises(gs.errors.NotFoundError) as caught:
        messages.Close.result_in(travelled(Answer(error=ErrorRecord.of(error))))
    arrived = caught.value
    assert (arrived.message, arrived.remedy, arrived._node_id) == (error.message, error.remedy, 3)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ((999,), "unknown message 999"),
        ((messages.DropPlan.kind,), "malformed DropPlan"),
        ((messages.DropPlan.kind, 1, 2), "malformed DropPlan"),
        ((messages.StepFailed.kind, 1, None), "malformed StepFailed"),
        ((messages.StepFailed.kind, 1, (2, "too short")), "malformed StepFailed"),
    ],
)
def test_a_message_of_another_form_is_refused_by_name(message, words):
    with pytest.raises(ProtocolError, match=words):
        decode(message)
