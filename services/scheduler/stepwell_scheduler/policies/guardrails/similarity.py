"""The semantic rule: finds the sentences whose meaning is close to an example's."""

import math
import operator
import re
import time
from collections.abc import Iterator, Sequence

from langchain_core.embeddings import Embeddings

from stepwell_scheduler.policies.guardrails.normal_form import NormalForm
from stepwell_scheduler.policies.guardrails.spans import Span

_SENTENCE_END = re.compile(r"[.!?]\s|[\n\u3002]|\\n")
_WINDOW = 300
"""Characters. In a longer passage, the rest would drown out the phrase."""
_BATCH = 32


class Similarity:
    """A detector that compares each passage's embedding with those of the examples."""

    def __init__(self, embeddings: Embeddings, examples: Sequence[str], threshold: float, seconds: float) -> None:
        if not all(example.strip() for example in examples):
            raise ValueError("an example in `similar_to` is blank; remove it")
        self._embeddings = embeddings
        self._examples = self._embed([NormalForm(example).text for example in examples])
        self._threshold = threshold
        self._seconds = seconds

    def __call__(self, text: str) -> Iterator[Span]:
        found = False
        for span, score in self.scores(text):
            # The last passage can be the whole text, which need not go once its sentence has been found.
            if score >= self._threshold and not (found and span.start == 0):
                found = True
                yield span

    def scores(self, text: str) -> Iterator[tuple[Span, float]]:
        """Give each passage, with its cosine similarity to the nearest example."""
        normal, deadline = NormalForm(text), time.monotonic() + self._seconds
        passages = _passages(normal.text)
        for first in range(0, len(passages), _BATCH):
            if time.monotonic() > deadline:
                raise TimeoutError
            batch = passages[first : first + _BATCH]
            vectors = self._embed([normal.text[span.start : span.end] for span in batch])
            for span, vector in zip(batch, vectors, strict=True):
                yield normal.in_original(span), max(sum(map(operator.mul, vector, one)) for one in self._examples)

    def _embed(self, texts: list[str]) -> list[list[float]]:
        vectors = self._embeddings.embed_documents(texts)
        lengths = [math.hypot(*vector) or 1 for vector in vectors]
        if not all(map(math.isfinite, lengths)):
            raise ValueError("the embedding model gave a value that is not a number")
        return [[value / length for value in vector] for vector, length in zip(vectors, lengths, strict=True)]


def _passages(text: str) -> list[Span]:
    """Sentences, long ones as overlapping windows; and then a short text whole, in case its breaks split a phrase."""
    passages: list[Span] = []
    start = 0
    for end in (*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)):
        sentence = text[start:end]
        first, last = end - len(sentence.lstrip()), start + len(sentence.rstrip())
        if any(map(str.isalpha, sentence)):
            starts = range(first, max(last - _WINDOW // 2, first + 1), _WINDOW // 2)
            passages += (Span(one, min(one + _WINDOW, last)) for one in starts)
        start = end
    return [*passages, Span(0, len(text))] if len(passages) > 1 and len(text) <= _WINDOW else passages
