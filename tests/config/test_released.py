"""A config that follows the docs of release 0.1.0 keeps loading, and keeps its meaning."""

import tomllib

import pytest

from mahalo.config import Config
from mahalo.state.snapshot import settings_of, with_settings
from tests.fixtures.frozen import FORMAT_1

each_config = pytest.mark.parametrize("name", ["every-setting.toml", "vector.toml", "float32.toml"])


def names(table, prefix=""):
    for name, value in table.items():
        yield prefix + name
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, dict):
                yield from names(part, f"{prefix}{name}.")


@each_config
def test_every_documented_setting_loads(name):
    path = FORMAT_1 / "settings" / name
    loaded = Config.load(path).model_dump(by_alias=True, exclude_unset=True)
    assert set(names(loaded)) == set(names(tomllib.loads(path.read_text())))


@each_config
def test_settings_come_back_from_storage_as_they_were(name):
    config = Config.load(FORMAT_1 / "settings" / name)
    restored = with_settings(Config(), settings_of(config))
    assert (restored.model, restored.incident) == (config.model, config.incident)
    assert settings_of(restored) == settings_of(config)


def test_counts_and_durations_keep_their_meaning():
    config = Config.load(FORMAT_1 / "settings" / "every-setting.toml")
    assert (
        repr((config.model.adopt_after, config.incident.for_, config.incident.recover_after)) == "(21600.0, 120.0, 30)"
    )
    assert (config.state.snapshot_every, config.state.idle_expiry) == (120, 14 * 86400)
