"""What only a Chroma server can do wrong. The other tests of vectors run on it too."""

import os
import shutil

import pytest

from graphcoder import UsageError
from graphcoder.batch.checkouts import release
from graphcoder.cli import search as commands
from graphcoder.config import sources
from graphcoder.search import chroma_server
from graphcoder.search.embedders import VectorsError
from graphcoder.search.folder import indexes_dir
from graphcoder.search.index import remove_indexes
from graphcoder.workspace.copies.checkout import Checkout
from tests.search.shop import paths, shop, view
from tests.support.embeddings import GEMINI, OPENAI
from tests.support.provider import call, say
from tests.support.relay import Relay
from tests.support.site import Site


def test_checkouts_embedders_and_machines_keep_apart(served, project, embeddings, home, tmp_path):
    one = shop(project / "one", embedder=OPENAI)
    two = shop(project / "two", {"sky.py": "def forecast(): ...\n"}, embedder=OPENAI)
    for index in (one, two, view(project / "one", embedder=GEMINI)):
        index.build()
    assert served.sizes() == [7, 7, 9] and not list(indexes_dir().rglob("chroma.sqlite3"))
    assert "sky.py" not in paths(one, "forecast")

    os.environ["GRAPHCODER_HOME"] = str(shutil.copytree(home, tmp_path / "copied"))
    one.build()
    assert served.sizes() == [7, 7, 7, 9]
    os.environ["GRAPHCODER_HOME"] = str(home)
    (project / "two/sky.py").unlink()
    assert two.search("cart").notes == []
    remove_indexes(project / "one")
    assert served.sizes() == [7, 7]


def test_the_server_holds_no_code_or_path(served, project, embeddings):
    shop(project, embedder=OPENAI).build()
    (collection,) = served.ask("GET")
    held = served.ask("POST", f"/{collection['id']}/get", include=["documents", "metadatas"])
    assert held["documents"] == held["metadatas"] == [None] * 7
    assert "auth" not in str(held["ids"]) and project.name not in str(collection)


@pytest.mark.parametrize("mishap", ["emptied", "restored", "thinned"])
def test_vectors_that_the_server_lost_are_built_again(served, project, embeddings, mishap):
    index = shop(project, embedder=OPENAI)
    index.build()
    (earlier,) = served.ask("GET")
    (project / "sky.py").write_text("def forecast(): ...\n")
    index.build()
    if mishap == "emptied":
        served.empty()
    elif mishap == "restored":
        served.ask("PUT", f"/{earlier['id']}", new_metadata=earlier["metadata"])
    else:
        ids = served.ask("POST", f"/{earlier['id']}/get", limit=1)["ids"]
        served.ask("POST", f"/{earlier['id']}/delete", ids=ids)
    embeddings.batches.clear()
    index.build()
    assert (len(embeddings.texts), served.sizes()) == (9, [9])
    assert index.search("send email").notes == []


def test_a_dead_server_leaves_words_and_costs_no_vector(
    served, agent, provider, project, embeddings, monkeypatch
):
    with Relay(served.port) as relay:
        url = os.environ["GRAPHCODER_CHROMA_URL"] = f"http://127.0.0.1:{relay.port}"
        index = shop(project, embedder=OPENAI)
        index.build()
        embeddings.batches.clear()
        relay.state = "down"
        provider.script(call("SearchCode", query="password"), say("In auth.py."))
        agent.run("Look.", rag_embedder=OPENAI)
        assert "auth.py:1-2" in agent.outputs()[0]
        assert f"words only. The Chroma server at {url} cannot be reached" in agent.outputs()[0]
        with pytest.raises(VectorsError, match="cannot be reached"):
            index.build()
        relay.state = "silent"
        with monkeypatch.context() as patch:
            patch.setattr(chroma_server, "QUICK_SECONDS", 0.2)
            assert "did not answer in time" in index.search("password").notes[0]

        relay.state = "up"
        assert (index.search("password").notes, embeddings.texts) == ([], ["password"])
        relay.state = "down"
        with pytest.raises(VectorsError, match="Delete the collection graphcoder-"):
            remove_indexes(project)
    assert list(indexes_dir().iterdir()) == []


@pytest.mark.parametrize("is_configured", [True, False])
@pytest.mark.parametrize("removal", ["command", "sweep", "batch"])
def test_the_token_goes_only_to_the_server_that_is_configured(
    served, project, embeddings, removal, is_configured
):
    checkout = Checkout(project / "old")
    os.environ[chroma_server.KEY] = "CANARY"
    with Relay(served.port) as relay:
        url = f"http://127.0.0.1:{relay.port}"
        shop(checkout.root, embedder=OPENAI, server=url).build()
        sent = b"".join(relay.passed)
        assert b"Authorization: Bearer CANARY" in sent and b"X-Chroma-Token: CANARY" in sent

        relay.passed.clear()
        today = os.environ["GRAPHCODER_CHROMA_URL"] = url if is_configured else served.url
        if removal == "command":
            commands.index(remove=True, output_dir=checkout.root)
        elif removal == "batch":
            release(checkout, today, remove=True)
        else:
            shutil.rmtree(checkout.root)
            paths(shop(project / "new"), "cart", quick=True)
    assert served.sizes() == []
    assert (b"CANARY" in b"".join(relay.passed)) == is_configured


def test_a_server_that_wants_a_token_says_where_to_put_it(project):
    with Site() as site:
        counting = "/api/v2/tenants/default_tenant/databases/default_database/collections_count"
        site.serve(counting, status=401)
        found = shop(project, server=site.url()).search("password")
    assert f"refused the request. Put its token in {chroma_server.KEY}." in found.notes[0]
    assert "Authorization" not in site.requests[0].headers


def test_another_kind_of_server_is_named_as_such(project, provider):
    found = shop(project, server=provider.url).search("password")
    assert found.hits[0].path == "auth.py"
    assert "does not answer as Chroma" in found.notes[0]


@pytest.mark.parametrize("url", ["localhost:8000", "http://me:CANARY@host", "http://a:CANARY"])
def test_a_wrong_url_is_refused_without_being_quoted(url):
    with pytest.raises(UsageError, match="`chroma_url` is wrong") as caught:
        sources.validate({"chroma_url": url}, "a file")
    assert "CANARY" not in str(caught.value)
