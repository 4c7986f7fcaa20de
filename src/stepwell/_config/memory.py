"""The settings of memory."""

from stepwell._config.section import Section


class MemorySettings(Section):
    pass
