"""A model that calls tools until it can answer."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph

from stepwell.agents._schemas import load_schema
from stepwell.errors import ConfigError


def create_react(
    model: BaseChatModel,
    tools: Sequence[BaseTool] = (),
    *,
    prompt: str | None = None,
    output_schema: Mapping[str, Any] | type | None = None,
    middleware: Sequence[AgentMiddleware[Any, Any]] = (),
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build an agent that calls tools in a loop until it can answer, and return its compiled graph.

    It is LangChain's `create_agent`, except that an answer is also checked against a JSON Schema.

    Args:
        model: The chat model.
        tools: The tools that the model may call.
        prompt: The system prompt.
        output_schema: A JSON Schema or a class for the answer, which is then the output's `structured_response`.
        middleware: LangChain middleware, as for `create_agent`.
    """
    response_format: Any = output_schema
    if isinstance(output_schema, Mapping):
        # The title names a tool. LangChain would make one up, and another in the next process.
        title = re.sub(r"[^A-Za-z0-9_-]", "_", str(output_schema.get("title") or "answer"))[:64]
        schema = {"type": "object", "properties": {}, **output_schema, "title": title}
        if schema["type"] != "object":
            raise ConfigError('output_schema must have type = "object"; put a list or a value in one of its properties')
        if any(tool.name == title for tool in tools):
            raise ConfigError(f"a tool is named {title!r} too; give output_schema another `title`")
        response_format, middleware = ToolStrategy(schema), [*middleware, _OutputCheck(title, schema)]
    return create_agent(model, tools, system_prompt=prompt, response_format=response_format, middleware=middleware)


class _OutputCheck(AgentMiddleware[Any, Any]):
    """Sends an answer that does not fit its JSON Schema back to the model. LangChain would accept any answer."""

    def __init__(self, title: str, schema: Mapping[str, Any]) -> None:
        self._title = title
        self._schema = load_schema("output_schema", schema)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse]
    ) -> ModelResponse:
        return self._checked(handler(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return self._checked(await handler(request))

    def _checked(self, response: ModelResponse) -> ModelResponse:
        if response.structured_response is None:
            return response
        answer, problem = self._schema.check(self._title, response.structured_response)
        if problem is None:
            return ModelResponse(response.result, answer)
        refusal = {"content": problem, "status": "error"}
        return ModelResponse(
            [one.model_copy(update=refusal) if isinstance(one, ToolMessage) else one for one in response.result]
        )
