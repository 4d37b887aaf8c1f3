"""One of several hosts, with the others played. test_preemption.py has real pairs."""

import types
from unittest import mock

import jax
import numpy as np
import pytest

from fsl_jax import devices, hosts


@pytest.mark.parametrize(("delay", "seen"), [(60, True), (1000, False)])
def test_a_file_may_take_a_minute_to_appear_as_on_nfs(delay, seen, monkeypatch):
    slept = []
    monkeypatch.setattr(hosts, "time", types.SimpleNamespace(sleep=slept.append))
    assert hosts.all_see(types.SimpleNamespace(exists=lambda: sum(slept) >= delay)) == seen


@pytest.mark.parametrize("lead", [True, False])
def test_the_others_work_after_an_exchange_that_the_lead_joins_when_done(lead, monkeypatch):
    events = []
    monkeypatch.setattr(hosts, "is_lead", lambda: lead)
    monkeypatch.setattr(hosts, "gather", lambda x: events.append("meet") or np.stack([x, x]))
    assert hosts.lead_first(lambda: events.append("work") or 7) == 7
    assert events == ["meet", *(["work", "meet"] if lead else ["meet", "work"]), "meet"]


@pytest.mark.parametrize("count", [1, 2])
def test_only_a_single_host_keeps_compiled_programs_unasked(count, monkeypatch, tmp_path):
    config = mock.Mock(values=jax.config.values | {"jax_compilation_cache_dir": None})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(devices, "jax", mock.Mock(config=config, process_count=lambda: count))
    devices.keep_compiled()
    turned_on = mock.call("jax_compilation_cache_dir", str(tmp_path / "fsl_jax" / "compiled"))
    assert (turned_on in config.update.mock_calls) == (count == 1)
