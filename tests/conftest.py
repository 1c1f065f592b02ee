import pytest
from distributed import Client
from hypothesis import settings

from tilerestore.cli import main

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return its status, output and errors."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes. They are Dask's scheduler only inside `with cluster.as_current()` and its config."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client
