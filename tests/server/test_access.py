"""A server with no key lets no web page in, but for the sites that its operator names."""

import httpx
import pytest

from formcast.errors import OptionError
from formcast.server.access import parse_host, parse_origin
from tests.server.serving import serving

ROUTE = "/v1/completions"
APP = "https://app.example"
PREFLIGHT = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization, x-stainless-os",
}


def post(client, **headers):
    headers["Content-Type"] = "text/plain"
    return client.post(ROUTE, content='{"prompt": "Hi", "max_tokens": 1}', headers=headers)


@pytest.mark.parametrize(
    "host",
    ["site.example", "site.example:8000", "localhost.example", "127.0.0.1.example", "notlocalhost",
     "site.example@localhost", "localhost:80@site.example", ""],
)  # fmt: skip
def test_another_sites_name_is_refused(server, puppet, host):
    assert "--allow-host" in post(server.http, Host=host).json()["error"]["message"]
    assert server.http.get("/metrics", headers={"Host": host}).status_code == 403
    assert puppet.prompt is None


@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost.:8000", "llm.localhost", "127.0.0.1:1", "[::1]:80", "10.0.0.7"]
)
def test_localhost_and_addresses_are_served(server, host):
    assert post(server.http, Host=host).status_code == 200


@pytest.mark.parametrize("origin", [APP, "http://localhost:3000", "null", ""])
def test_a_page_is_refused(server, puppet, origin):
    assert "--allow-origin" in post(server.http, Origin=origin).json()["error"]["message"]
    reply = server.http.options(ROUTE, headers=PREFLIGHT | {"Origin": origin})
    assert reply.status_code == 403
    assert "access-control-allow-origin" not in reply.headers
    assert puppet.prompt is None


@pytest.mark.parametrize("key", [None, "sesame"])
def test_an_allowed_site_gets_cors_and_no_other_does(puppet, key):
    allowed = {"allowed_origins": frozenset([APP]), "allowed_hosts": frozenset(["llm.example"])}
    with (
        serving(puppet.model, api_key=key, **allowed) as server,
        httpx.Client(base_url=server.url, trust_env=False) as keyless,
    ):
        preflight = keyless.options(ROUTE, headers=PREFLIGHT | {"Origin": APP})
        assert "x-stainless-os" in preflight.headers["access-control-allow-headers"]
        for reply in (preflight, post(server.http, Origin=APP, Host="llm.example:8443")):
            assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, APP)

        other = f"{APP}.other.example"
        for reply in (
            keyless.options(ROUTE, headers=PREFLIGHT | {"Origin": other}),
            post(keyless, Origin=other),
            post(keyless, Host="other.example"),
        ):
            assert reply.is_client_error
            assert "access-control-allow-origin" not in reply.headers


def test_origins_and_hosts_are_taken_as_people_write_them():
    assert parse_origin("HTTPS://App.Example:443/") == APP
    assert parse_origin("http://[::1]:8080") == "http://[::1]:8080"
    assert parse_host("LLM.example:8000") == "llm.example"
    for url in ("app.example", f"{APP}/chat", "null", "https://*.example"):
        with pytest.raises(OptionError, match="is no origin"):
            parse_origin(url)
