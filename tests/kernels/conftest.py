import pytest

from .helpers import define


@pytest.fixture
def gain(bench):
    return define(bench)
