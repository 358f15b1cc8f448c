"""Settings that would expose the gateway are refused, and callbacks go only where they say."""

import pytest

from expunge.errors import InputError
from expunge_gateway.config import GatewayConfig
from expunge_gateway.opendsr.callbacks import why_not_allowed

TLS = {"tls_certificate": "c.pem", "tls_key": "k.pem"}


def config(**settings):
    return GatewayConfig.parse({"operator": "desk"} | settings, "gateway.toml")


def test_the_default_is_loopback_with_no_callbacks():
    assert (config().base_url, config().callback_hosts) == ("http://127.0.0.1:8080", ())
    assert config(listen="[::1]:81").domain == "::1"
    assert config(listen="0.0.0.0:443", url="https://dsr.example/", **TLS).base_url == "https://dsr.example"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"listen": "0.0.0.0:80"}, "needs tls_certificate"),
        ({"listen": "dsr.example:80"}, "needs tls_certificate"),
        ({"listen": "0.0.0.0:443", **TLS}, "url must say"),
        ({"listen": "127.0.0.1:0"}, "above 0"),
        ({"tls_key": "k.pem"}, "go together"),
        ({"signing_certificate": "c.pem"}, "go together"),
        ({"url": "http://dsr.example"}, "must begin with https"),
        ({"url": "dsr.example"}, "such as https"),
        ({"callback_hosts": ["https://tool.example"]}, "callback_hosts: give HOST"),
        ({"callback_hosts": ["*.example"]}, "wildcard"),
        ({"callback_host": ["tool.example"]}, "no such setting"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        config(**settings)


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("https://TOOL.example/a?b", None),
        ("https://tool.example:8443/", None),
        ("https://one.example/", None),
        ("http://[::1]:9/", None),
        ("https://one.example:444/", "callback_hosts"),
        ("https://tool.example.other.example/", "callback_hosts"),
        ("https://sub.tool.example/", "callback_hosts"),
        ("https://other.example/tool.example", "callback_hosts"),
        ("https://tool.example:99999/", "callback_hosts"),
        ("https://tool.example@other.example/", "user name"),
        ("http://tool.example/", "unless it is on loopback"),
        ("ftp://tool.example/", "https://"),
        ("tool.example", "https://"),
        ("https://tool.example:port/", "not a URL"),
        ("https://tool.example/\n", "not a URL"),
    ],
)
def test_which_callback_urls_are_allowed(url, why):
    found = why_not_allowed(url, config(callback_hosts=["Tool.example", "one.example:443", "[::1]"]))
    assert found is None if why is None else why in found
