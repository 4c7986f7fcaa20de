"""Embeddings in a run, through an SDK, through LangChain, and by the store."""

import pytest
from langchain_core.embeddings import Embeddings
from langchain_google_genai import GoogleGenerativeAIEmbeddings
from langchain_openai import OpenAIEmbeddings
from langgraph.config import get_store
from langgraph.types import interrupt

from tests.sdks.clients import KEY
from tests.sdks.outcomes import assert_billed, output

MODEL = "text-embedding-3-small"
TEXTS = ["the first text", "and the second"]


def test_embeddings_are_charged_as_billed_and_replayed_and_are_no_steps(provider, clients, start):
    ours = OpenAIEmbeddings(model=MODEL, base_url=provider.url, api_key=KEY, check_embedding_ctx_length=False)
    googles = GoogleGenerativeAIEmbeddings(model="gemini-embedding-001", base_url=provider.origin, api_key=KEY)
    seen = []

    async def work():
        raw = clients.of("chat").embeddings.create(model=MODEL, input=[[1, 2, 3]])
        content = await clients.of("gemini", True).models.embed_content(model="gemini-embedding-001", contents=TEXTS)
        vectors = [raw.data[0].embedding, content.embeddings[1].values, googles.embed_query(TEXTS[0])]
        seen.append(vectors + await ours.aembed_documents(TEXTS))
        return interrupt("Go on?")

    handle = start(work, "short")
    handle.wait(30)
    handle.resume("yes")

    assert (output(handle), len(provider.received), seen[0]) == ("yes", 4, seen[1])
    assert [step.output["vectors"] for step in handle.trace().steps] == [1, 2, 1, 2] * 2
    assert_billed(handle, provider)


def test_only_so_many_vectors_are_kept_for_a_replay(provider, clients, start):
    def work():
        for text in TEXTS:
            clients.of("chat").embeddings.create(model=MODEL, input=text, dimensions=120_000)
        return interrupt("Go on?")

    handle = start(work)
    handle.wait(30)
    handle.resume("yes")

    assert (output(handle), [one["input"] for one in provider.requests]) == ("yes", [*TEXTS, TEXTS[1]])


def test_the_stores_embeddings_are_counted_once_and_exactly(provider, start):
    async def work():
        await get_store().aput(("notes",), "one", {"text": TEXTS[0]})
        return len(get_store().search(("notes",), query=TEXTS[1]))

    handle = start(work)
    assert output(handle) == 1
    assert len(handle.trace().steps) == 2
    assert_billed(handle, provider)


@pytest.mark.parametrize("method", ["embed_query", "aembed_query"])
def test_an_integrations_embeddings_with_no_known_sdk_are_charged_once_as_an_estimate(start, method):
    class Acme(Embeddings):
        __module__ = "langchain_acme.embeddings"
        model = "acme-embed"

        def embed_documents(self, texts):
            return [[1.0] for _ in texts]

        def embed_query(self, text):
            return self.embed_documents([text])[0]

    async def work():
        return await Acme().aembed_query(TEXTS[0]) if method == "aembed_query" else Acme().embed_query(text=TEXTS[0])

    handle = start(work)
    assert output(handle) == Acme().embed_query("outside a run") == [1.0]
    (step,) = handle.trace().steps
    assert (step.name, step.usage.estimated) == ("acme-embed", True) and step.usage.usd > 0
