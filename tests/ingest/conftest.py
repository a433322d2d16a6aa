import tomllib

import pytest

from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.ingest.readers import read_tables


class InputDirectory:
    """A directory of input files, and the `[tables]` settings with which it was last read."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, timezone="Asia/Shanghai", **tables):
        """Each keyword is a table: the content of its file, or its settings with that as `csv`."""
        settings = {}
        for name, table in tables.items():
            settings[name] = dict(table) if isinstance(table, dict) else {"csv": table}
            if "csv" in settings[name]:
                settings[name]["path"] = self.write(f"{name}.csv", settings[name].pop("csv")).name
        self.config = TablesConfig(**settings)
        return self._read_tables(self.root, timezone)

    def read_toml(self, text, project_directory):
        self.config = TablesConfig(**tomllib.loads(text)["tables"])
        return self._read_tables(project_directory, "Asia/Shanghai")

    def _read_tables(self, root, timezone):
        tables = read_tables(self.config, root, timezone)
        return {name: cast_to_strings(table) for name, table in tables.items()}


@pytest.fixture
def inputs(tmp_path):
    return InputDirectory(tmp_path)
