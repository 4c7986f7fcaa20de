import pytest

from stepwell._config.project import import_place
from stepwell.errors import ConfigError


def test_a_syntax_error_is_placed_in_its_own_file_and_not_in_the_one_that_imports_it(tmp_path):
    (tmp_path / "importing_graph.py").write_text("import broken_prompts\n")
    (tmp_path / "broken_prompts.py").write_text("\n\nPROMPT = (\n")

    with pytest.raises(ConfigError, match=r"SyntaxError at broken_prompts\.py:3: "):
        import_place("agent 'shop'", "importing_graph.py:graph", tmp_path)


def test_a_nul_character_in_a_files_name_is_shown(tmp_path):
    with pytest.raises(ConfigError, match=r"not 'a\\x00\.py:graph'"):
        import_place("agent 'shop'", "a\0.py:graph", tmp_path)
