import os

import pytest


@pytest.fixture(scope="package", autouse=True)
def clients_stay_on_loopback():
    """No proxy and no tracing service of the developer's gets these requests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(
                ("LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OPENAI_", "OTEL_")
            ):
                patch.delenv(name)
        patch.setenv("no_proxy", "*")
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        yield


@pytest.fixture(scope="package")
def shared_puppet():
    from tests.server.serving import Puppet

    return Puppet()


@pytest.fixture(scope="package")
def shared_server(shared_puppet):
    from tests.server.serving import serving

    with serving(shared_puppet.model) as served:
        yield served


@pytest.fixture
def puppet(shared_puppet):
    yield shared_puppet
    shared_puppet.reset()


@pytest.fixture
def server(shared_server, puppet):
    """Serves `puppet` with the default settings. All its replies are checked after each test."""
    yield shared_server
    shared_server.check_replies()
