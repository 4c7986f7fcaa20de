"""Tells an SDK's request to a model from all other HTTP traffic."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwell_scheduler.engine.sdks.formats.anthropic_messages import Messages
from stepwell_scheduler.engine.sdks.formats.embeddings import Embeddings
from stepwell_scheduler.engine.sdks.formats.format import Format, Json, loads
from stepwell_scheduler.engine.sdks.formats.gemini import GenerateContent
from stepwell_scheduler.engine.sdks.formats.openai_chat import ChatCompletions
from stepwell_scheduler.engine.sdks.formats.openai_responses import Responses

_SDK_HEADERS = ("x-stainless-lang", "x-stainless-retry-count", "anthropic-version", "x-goog-api-client")
_DEPLOYMENT = r"(/deployments/(?P<deployment>[^/]+))?"
_GOOGLE = r"/(models|tunedModels|endpoints)/(?P<model>[^/:]+):"
_FORMATS: list[tuple[str, Format]] = [
    (_DEPLOYMENT + "/chat/completions", ChatCompletions()),
    ("/responses", Responses()),
    ("/v1/messages", Messages()),
    (_GOOGLE + "(generateContent|(?P<stream>streamGenerateContent))", GenerateContent()),
    (_DEPLOYMENT + "/embeddings", Embeddings("openai", "input")),
    (_GOOGLE + "batchEmbedContents", Embeddings("google_genai", "requests")),
    (_GOOGLE + "embedContent", Embeddings("google_genai", "content")),
    (r"/models/(?P<model>[^/:]*embedding[^/:]*):predict", Embeddings("google_genai", "instances")),
    (r"/anthropic/models/(?!count-tokens)(?P<model>[^/:]+):(raw|streamRaw)Predict", Messages()),
    (r"/model/(?P<model>.+)/(?P<bedrock>invoke)", Messages()),
]
_PATHS = [(re.compile(f"{path}$"), format) for path, format in _FORMATS]
_UNREAD = re.compile(
    r"(/(?P<text>completions|responses|responses/compact|interactions|invoke-with-response-stream|batches|runs"
    r"|audio/(transcriptions|translations))|(?P<batch>:batchGenerateContent)"
    r"|/images/(generations|edits|variations)|/audio/speech|/videos|:predict|:predictLongRunning)$"
)
"""The SDKs' other requests that a model is paid for."""
_SOCKETS = re.compile(r"(/responses|/realtime(/\w+)?|[./]BidiGenerate\w+)$")


@dataclass
class Endpoint:
    """Stands for the model of an SDK's call, with the fields that policies read of LangChain's. It has no secret."""

    model_name: str
    provider: str
    openai_api_base: str
    """The server's address, for any provider."""
    deployment_name: str | None = None
    max_retries: int = 0
    """The SDK's own stay on, unless the agent sets some."""


class ModelRequest(NamedTuple):
    """A request that Stepwell can read."""

    format: Format
    endpoint: Endpoint
    body: Json
    is_stream: bool


class Unread(NamedTuple):
    """A request to a model that Stepwell cannot read."""

    name: str
    gives_text: bool


def recognise(request: Any) -> ModelRequest | Unread | None:
    """Read a request of httpx or httpx2."""
    if request.method != "POST" or not any(name in request.headers for name in _SDK_HEADERS):
        return None
    path = request.url.path
    for pattern, format in _PATHS:
        if (match := pattern.search(path)) and (body := _body_of(request)) is not None:
            if body.get("background"):
                return Unread("a response in the background", gives_text=True)
            if found := _read(request.url, match, format, body):
                return found
    if (match := _UNREAD.search(path)) and _is_a_providers(request.headers.get("user-agent", "")):
        return Unread(f"a request to {match[0]}", gives_text=bool(match["text"] or match["batch"]))
    return None


def format_of(request: Any) -> Format | None:
    """Tell a model's request by its path alone."""
    path = request.url.path
    return next((format for pattern, format in _PATHS if pattern.search(path)), None)


def recognise_socket(handshake: Any) -> Unread | None:
    """Read the request with which the package websockets opens a connection."""
    match = _SOCKETS.search(handshake.path.partition("?")[0])
    if match and _is_a_providers(" ".join(handshake.headers.get_all("user-agent"))):
        return Unread(f"a WebSocket to /{match[0][1:]}", gives_text=True)
    return None


def _read(url: Any, match: re.Match[str], format: Format, body: Json) -> ModelRequest | None:
    named = match.groupdict()
    name = named.get("model") or body.get("model") or named.get("deployment")
    # Many SDKs that have nothing to do with models come from the same generator, and send the same headers.
    if not (name or "prompt" in body):
        return None
    is_azure = named.get("deployment") or "api-version" in url.params
    provider = "azure" if is_azure and format.provider == "openai" else format.provider
    provider = "amazon_bedrock" if named.get("bedrock") else provider
    address = f"{url.scheme}://{url.netloc.decode()}{match.string[: match.start()]}"
    endpoint = Endpoint(str(name or "stored prompt"), provider, address, named.get("deployment"))
    is_stream = bool(named.get("stream") or body.get("stream")) and not format.is_embedding
    return ModelRequest(format, endpoint, body, is_stream)


def _body_of(request: Any) -> Json | None:
    try:
        body = loads(request.content)
    except (ValueError, RuntimeError):  # The second is for a body that is a stream, as a file's upload is.
        return None
    return body if isinstance(body, dict) else None


def _is_a_providers(user_agent: str) -> bool:
    return bool(re.search("openai|anthropic|google-genai", user_agent, re.IGNORECASE))
