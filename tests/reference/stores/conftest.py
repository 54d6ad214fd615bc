import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.polling import wait_until
from tests.reference.stores.records import KEY
from tests.reference.stores.servers import Mongo, Postgres, ServerNotInstalledError
from threadstore.reference import open_store


def require_server(server_class, **options):
    try:
        server = server_class(**options)
    except ServerNotInstalledError as reason:
        pytest.skip(str(reason))
    return server


@pytest.fixture(scope="package")
def postgres():
    with require_server(Postgres) as server:
        yield server


@pytest.fixture(scope="package")
def mongo():
    with require_server(Mongo) as server:
        yield server


POSTGRES, MONGO = SERVERS = [pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mongo")]
SLOW_SERVERS = [pytest.param(*server.values, marks=[*server.marks, pytest.mark.slow]) for server in SERVERS]
DURABLE = ["sqlite", "file", *SERVERS]


@pytest.fixture(params=["memory", *DURABLE])
def url(request, tmp_path):
    """An empty backend of each kind."""
    embedded_urls = {
        "memory": "memory://",
        "sqlite": f"sqlite:///{tmp_path}/threads.db",
        "file": (tmp_path / "threads").as_uri(),
    }
    return embedded_urls.get(request.param) or request.getfixturevalue(request.param).new_url()


@pytest.fixture
def store(url):
    with open_store(url) as opened_store:
        yield opened_store


def parametrize_backends(*backends):
    """Restrict the `url` and `store` fixtures to `backends`."""
    return pytest.mark.parametrize("url", backends, indirect=True)


@contextmanager
def hold_write_lock(store):
    """Keep another thread inside a write to `KEY` for the duration of the block."""
    acquired, released = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as executor:
        holder = executor.submit(store.write, KEY, (), lambda _: (acquired.set(), released.wait()))
        try:
            wait_until(lambda: acquired.is_set() or holder.done())
            yield
        finally:
            released.set()
    holder.result()
