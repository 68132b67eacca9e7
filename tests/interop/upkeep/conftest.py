from functools import partial

import pytest
from tended import tending


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "lake").mkdir()
    return tmp_path / "lake"


@pytest.fixture
def start(serve, lake):
    """`with start(options) as tended`, on the test's own warehouse."""
    return partial(tending, serve, lake)
