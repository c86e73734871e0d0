"""Only verdicts: nothing here opens a connection."""

import pytest

from graphcoder.config.settings import RunSettings
from graphcoder.errors import ActionError
from graphcoder.policy.access import Access
from graphcoder.policy.gate import decide, narrow_rule
from graphcoder.policy.policy import Policy
from graphcoder.workspace.paths import Workspace
from tests.support.site import Resolver

PUBLIC = "93.184.216.34"


@pytest.fixture
def resolver(monkeypatch):
    resolver = Resolver(monkeypatch)
    public = ("docs.test", "api.docs.test", "xn--bcher-kva.test")
    resolver.names = {name: [PUBLIC] for name in public} | {"wiki.test": ["10.0.0.5"]}
    return resolver


@pytest.fixture
def judge(project, resolver):
    def judge(url, tool="WebFetch", yes=False, settings=None, **permissions):
        known = RunSettings.model_validate({"permissions": permissions} | (settings or {}))
        return decide(Policy(project, known), tool, Access("fetch", url), {"url": url}, yes=yes)

    return judge


def test_a_public_page_does_not_ask_even_in_plan_mode(judge):
    decision = judge("docs.test/guide", defaultMode="plan")
    assert (decision.verdict, decision.addresses) == ("allow", {"docs.test": [PUBLIC]})


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "192.168.0.9", "169.254.7.7", "100.64.0.1"),
        *("224.0.0.9", "::1", "::", "fe80::1", "fd00::1", "fec0::1", "::ffff:10.0.0.1"),
        *("64:ff9b::a00:1", "2002:a00:1::", "::10.0.0.1"),
    ],
)
def test_one_private_address_among_public_ones_asks(judge, resolver, address):
    resolver.names["docs.test"] = [PUBLIC, address]
    assert "private address" in judge("https://docs.test/").reason
    literal = f"[{address}]" if ":" in address else address
    assert judge(f"http://docs.test@{literal}:81/").verdict == "ask"


@pytest.mark.parametrize(
    ("domain", "url", "verdict"),
    [
        ("docs.test", "https://DOCS.test./a", "deny"),
        ("Docs.Test.", "https://docs.test:8443", "deny"),
        ("docs.test", "https://api.docs.test", "allow"),
        ("*.docs.test", "https://api.docs.test", "deny"),
        ("*.docs.test", "https://docs.test", "allow"),
        ("bücher.test", "https://xn--bcher-kva.test", "deny"),
        ("xn--bcher-kva.test", "https://bücher.test", "deny"),
        ("10.0.0.5", "https://wiki.test", "deny"),
    ],
)
def test_domain_rules(judge, domain, url, verdict):
    assert judge(url, yes=True, deny=[f"WebFetch(domain:{domain})"]).verdict == verdict


def test_only_a_rule_that_names_the_domain_allows_a_private_address(judge):
    assert judge("http://wiki.test", allow=["WebFetch", "WebFetch(domain:*)"]).verdict == "ask"
    assert judge("http://wiki.test", allow=["WebFetch(domain:wiki.test)"]).verdict == "allow"
    assert judge("http://wiki.test", defaultMode="dontAsk").verdict == "deny"


def test_ask_rules_and_the_approval_setting(judge):
    asking = {"tools": {"fetch_webpage": {"approval": "ask"}, "web_search": {"approval": "ask"}}}
    assert judge("https://docs.test", ask=["WebFetch(domain:docs.test)"]).verdict == "ask"
    assert judge("https://docs.test", settings=asking).verdict == "ask"
    assert judge("https://docs.test", "WebSearch", settings=asking).verdict == "ask"
    assert judge("docs.test", settings=asking, allow="WebFetch(domain:docs.test)").reason == ""


def test_a_sandbox_without_network_asks_before_even_a_look_up(judge, resolver):
    closed = {"sandbox": True}
    assert "sandbox" in judge("https://docs.test", settings=closed).reason
    assert "sandbox" in judge("https://docs.test", "WebSearch", settings=closed).reason
    assert judge("https://docs.test", deny=["WebFetch(domain:docs.test)"]).verdict == "deny"
    assert resolver.asked == []
    assert judge("docs.test", settings=closed, allow="WebFetch(domain:docs.test)").reason == ""
    assert judge("docs.test", settings=closed | {"sandbox_network": True}).verdict == "allow"


@pytest.mark.parametrize(
    "url", ["", "file:///notes.txt", "data:text/plain,a", "http://", "http://docs.test:99999"]
)
def test_what_is_no_web_address_is_refused(judge, url):
    with pytest.raises(ActionError, match="not an http or https URL"):
        judge(url)


def test_an_unknown_name_is_reported(judge):
    with pytest.raises(ActionError, match="cannot be resolved"):
        judge("https://nowhere.test")


def test_the_rule_on_offer_names_the_domain(project):
    rule = narrow_rule("WebFetch", Access("fetch", "http://Wiki.test:81/a"), Workspace(project))
    assert rule == "WebFetch(domain:wiki.test)"
