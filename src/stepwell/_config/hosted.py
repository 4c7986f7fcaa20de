"""Where the tools that the gateway hosts come from."""

from stepwell._config.section import Section


class ToolSource(Section):
    """The keys of a [tools.NAME] table that define a hosted tool. The rest are its policy."""


class McpSettings(Section):
    pass


class ProviderSettings(Section):
    pass
