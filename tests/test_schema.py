"""Renaming an attribute must not change its stored key or bypass its codec."""

from typing import NamedTuple

import pytest

from jaxmc.multicanonical.storage import schema


class Monitor(NamedTuple):
    start_time: int


class State(NamedTuple):
    chain_count: int
    monitor: Monitor | None
    history: tuple[Monitor, ...] = ()


MONITOR = schema.record(Monitor, "released=start_time")
STATE = schema.record(
    State, "chains=chain_count watch=monitor eras=history", watch=MONITOR, eras=schema.each(MONITOR)
)


def test_renamed_nested_fields_keep_their_keys_and_codecs():
    state = State(64, Monitor(1), (Monitor(2), Monitor(3)))
    stored = {"chains": 64, "watch": {"released": 1}, "eras": [{"released": 2}, {"released": 3}]}
    assert STATE.dump(state) == stored
    loaded = STATE.load(stored)
    assert loaded == state
    assert [type(monitor) for monitor in (loaded.monitor, *loaded.history)] == [Monitor] * 3


def test_a_renamed_nested_field_may_be_none_or_absent():
    assert STATE.dump(State(64, None)) == {"chains": 64, "watch": None, "eras": []}
    assert STATE.load({"chains": 64, "watch": None}) == State(64, None)


def test_a_nested_field_with_its_original_name_needs_no_entry_in_keys():
    codec = schema.record(State, "chain_count", monitor=MONITOR)
    stored = {"chain_count": 64, "monitor": {"released": 1}}
    assert codec.dump(State(64, Monitor(1))) == stored
    assert codec.load(stored) == State(64, Monitor(1))


def test_a_codec_under_the_attribute_name_is_rejected():
    with pytest.raises(ValueError, match="'watch' and 'monitor' both map to attribute 'monitor'"):
        schema.record(State, "chain_count watch=monitor", monitor=MONITOR)
