"""all-MiniLM-L6-v2 on the CPU. It needs the `minilm` extra."""

from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from langchain_core.embeddings import Embeddings
from tokenizers import Tokenizer, Truncation

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("onnx/model.onnx", "tokenizer.json")
_MAX_TOKENS = 512


class MiniLM(Embeddings):
    """Embeds text with a model that it loads from a folder, or else from the Hugging Face hub."""

    def __init__(self, folder: Path | None = None) -> None:
        model, tokenizer = (
            str(folder / name) if folder else hf_hub_download(_REPOSITORY, name, revision=_REVISION) for name in _FILES
        )
        options = onnxruntime.SessionOptions()
        # Each run checks on its own thread. A pool would spin on the cores that the graphs need.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        ids = np.array([self._tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS)).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector: list[float] = self._session.run(None, feed)[0][0].mean(axis=0).tolist()
        return vector
