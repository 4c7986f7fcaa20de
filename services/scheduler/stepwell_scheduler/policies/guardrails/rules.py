"""Makes rules of the settings."""

import inspect
from dataclasses import dataclass
from pathlib import Path

from langchain.embeddings import init_embeddings
from langchain_core.embeddings import Embeddings

from stepwell._config.guardrails import MINILM, GuardrailSettings, Stage
from stepwell.errors import ConfigError
from stepwell_scheduler.imports import import_object
from stepwell_scheduler.policies.guardrails import patterns
from stepwell_scheduler.policies.guardrails.functions import from_function
from stepwell_scheduler.policies.guardrails.pii import personal_data
from stepwell_scheduler.policies.guardrails.similarity import Similarity
from stepwell_scheduler.policies.guardrails.spans import Detector


@dataclass(frozen=True, slots=True)
class Rule:
    """One configured guardrail, with the detector that finds what it is about."""

    name: str
    settings: GuardrailSettings
    detect: Detector

    def covers(self, stage: Stage, tool: str | None = None) -> bool:
        tools = self.settings.tools
        return stage in self.settings.on and (tool is None or not tools or tool in tools)


class RuleLoader:
    """Makes rules from their settings. Rules that name the same embedding model share it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._embeddings: dict[str, Embeddings] = {}

    def load(self, agent: str, name: str, settings: GuardrailSettings) -> Rule:
        owner = f"agents.{agent}.guardrails.{name}"
        try:
            return Rule(name, settings, self._detector(owner, settings))
        except ConfigError:
            raise
        except Exception as error:
            kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
            raise ConfigError(f"{owner}: {kind}{' '.join(str(error).split())[:400]}") from None

    def _detector(self, owner: str, settings: GuardrailSettings) -> Detector:
        if settings.keywords:
            return patterns.keywords(settings.keywords)
        if settings.regex:
            return patterns.regexes(settings.regex)
        if settings.pii:
            return personal_data(settings.pii)
        if settings.function:
            function = import_object(owner, settings.function, self._root)[1]
            try:
                inspect.signature(function).bind("")
            except TypeError:
                raise ValueError(f"{settings.function} must be a function that takes the text alone") from None
            return from_function(function, settings.timeout)
        if (name := settings.embeddings) not in self._embeddings:
            self._embeddings[name] = self._load_embeddings(owner, name)
        return Similarity(self._embeddings[name], settings.similar_to, settings.threshold, settings.timeout)

    def _load_embeddings(self, owner: str, name: str) -> Embeddings:
        provider, _, folder = name.partition(":")
        if provider == MINILM:
            try:
                from stepwell_scheduler.policies.guardrails.minilm import MiniLM
            except ImportError:
                raise ValueError(
                    "the local model needs `pip install 'stepwell[minilm]'`; or set `embeddings`"
                ) from None
            return MiniLM(self._root / folder if folder else None)
        embeddings = import_object(owner, name, self._root)[1] if ".py:" in name else init_embeddings(name)
        if not isinstance(embeddings, Embeddings):
            raise ValueError(f"{name} gives a {type(embeddings).__name__}; name a LangChain Embeddings")
        return embeddings
