"""The model of the project's store.index."""


def embed(texts):
    return [[float(text.count(word)) for word in ("peanut", "tea", "cat")] + [0.1] for text in texts]
