from pathlib import Path

import pytest

from mahalo.config import Config
from mahalo.errors import UserError


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text="", overrides=None, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"MAHALO_{name}", value)
        (tmp_path / "mahalo.toml").write_text(text, encoding="utf-8")
        return Config.load(tmp_path / "mahalo.toml", overrides)

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    text = '\ufeff[input]\nkey = "file"\ntime = "file"\nmode = "file"'
    config = load(text, {"input.key": "flag", "input.time": None}, INPUT__KEY="variable", INPUT__TIME="variable")
    assert (config.input.key, config.input.time, config.input.mode) == ("flag", "variable", "file")


def test_variables_are_read_as_their_setting_s_type(load):
    config = load(
        NAME="123",
        INPUT__IGNORE="a, b",
        INPUT__COUNTERS='["c,d"]',
        MODEL__ADOPT_AFTER="1500",
        INCIDENT__FOR="2m",
        ALARM__THRESHOLD="4.5",
        KAFKA__SECURITY_PROTOCOL="SASL_SSL",
        KAFKA__PASSWORD="007 # true",
        KAFKA__CLIENT__SESSION_TIMEOUT_MS="9000",
        NOTIFY='[{format = "slack", url_env = "X"}]',
    )
    assert (config.name, config.input.ignore, config.input.counters) == ("123", ["a", "b"], ["c,d"])
    assert (repr(config.model.adopt_after), repr(config.incident.for_), config.alarm.threshold) == (
        "1500",
        "120.0",
        4.5,
    )
    assert config.kafka.password.get_secret_value() == "007 # true"
    assert (config.kafka.client, config.notify[0].format) == ({"session_timeout_ms": 9000}, "slack")


SPANS = [("model", "adopt_after"), ("incident", "for"), ("incident", "recover_after")]


@pytest.mark.parametrize(("section", "name"), SPANS)
@pytest.mark.parametrize(
    ("written", "held"),
    [("10", 10), ("1e4", 10_000), ("50.0", 50), ('"50"', 50), ('"5s"', 5.0), ('"1.5m"', 90.0), ('"1ms"', 0.001)],
)
def test_a_bare_number_is_records_and_only_a_unit_makes_a_duration(load, section, name, written, held):
    from_file = load(f"[{section}]\n{name} = {written}")
    from_variable = load(**{f"{section}__{name}".upper(): written.strip('"')})
    dumped = [Config.model_validate(from_file.model_dump(mode=mode)) for mode in ("python", "json")]
    for config in (from_file, from_variable, *dumped):
        assert repr(getattr(getattr(config, section), name.replace("for", "for_"))) == repr(held)


@pytest.mark.parametrize(("section", "name"), SPANS)
@pytest.mark.parametrize("written", ["12.5", "-1", "true", "inf", "nan", '"soon"', "[20]"])
def test_what_is_neither_records_nor_a_duration_is_refused(load, section, name, written):
    with pytest.raises(UserError, match=f"{section}.{name}: should be a whole number of records, or a duration"):
        load(f"[{section}]\n{name} = {written}")


def test_other_programs_variables_are_left_alone(load):
    assert load(TEST_KAFKA="x", PORT="tcp://10.0.0.1:9464", KAFKA_PORT="9092") == Config()


def test_paths_start_at_the_file_s_folder_and_those_of_variables_do_not(load, tmp_path):
    assert load('[model]\nreference = "a/ref"').model.reference == tmp_path / "a/ref"
    assert load(MODEL__REFERENCE="a/ref").model.reference == Path("a/ref")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nhalflife = 5", "model.halflife: not a setting; did you mean half_life?"),
        ("[modle]", "modle: not a setting; did you mean model?"),
        ('[model]\nthreshold = "chi2"', "model.threshold: not a setting; did you mean alarm.threshold?"),
        ('[[notify]]\nurl = "x"\n[[notify]]\nurl_evn = "x"', "notify[2].url_evn: not a setting; did you mean url_env?"),
        ("[alarm]\nzzz = 1", "alarm.zzz: not a setting; choose from threshold, false_alarm_rate"),
        ("[model]\nadopt_after = 5", "model.adopt_after: should be a number of records from 10 up"),
        ('[incident]\nrecover_after = "0s"', "incident.recover_after: should be a number of records from 1 up"),
        ("[model]\nwindow = 1", "model.window: should be greater than or equal to 2"),
        ('[alarm]\nthreshold = "high"', "alarm.threshold: should be 'auto', 'chi2' or 'quantile', or should be"),
        ("[model]\nwindow = 5\nhalf_life = 5", "model: set only one of"),
        ('[notify]\nurl = "x"', "notify: write each entry under [[notify]]"),
        ("model = 3", "model: should be a table"),
        ("[model\n", "is not valid TOML"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(UserError) as raised:
        load(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        '[kafka]\npasword = "hunter2"',
        '[kafka]\npassword = ["hunter2"]',
        "[kafka]\npassword = hunter2",
        '[input]\nformat = "avro"\nschema_registry = "u:hunter2@h"',
    ],
)
def test_errors_hold_no_secret(load, text):
    with pytest.raises(UserError) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        Config.load(tmp_path / "none.toml")
