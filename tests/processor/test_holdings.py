"""Storing a newly trained model."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from expunge.models.kind import State
from expunge.runtime.storage import transaction
from expunge.runtime.storage.store import Store
from expunge.v1 import ModelSpec, Signed
from expunge_processor import tables
from expunge_processor.holdings import Holding, Holdings


def test_leaves_that_an_interrupted_training_left_are_not_the_next_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(transaction, "_MOST_VALUES", 2)
    store = Store(tmp_path, tables.metadata)
    holdings = Holdings(SimpleNamespace(store=store, journal=mock.Mock()))
    signed = Signed(payload_type="application/vnd.expunge.v1.Version+protobuf")
    first = Holding(ModelSpec(name="model"), signed, State(("a",), {"sums": np.ones(1)}), b"", serving=False)
    with mock.patch.object(store.blobs, "put", side_effect=OSError), pytest.raises(OSError):
        holdings.commit(first, dict.fromkeys("abcde", b"1"), change_id=None)
    assert holdings.find("model") is None

    holdings.commit(first, leaves := dict.fromkeys("cdefg", b"2"), change_id=None)
    assert holdings.commitments("model", list("abcdefg")) == leaves
    store.close()
