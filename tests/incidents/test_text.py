import pytest

from mahalo.config import Config
from mahalo.incidents.signature import Match
from mahalo.incidents.text import cause_lines, headline, render
from mahalo.model.result import Cause
from tests.incidents.scripted import incident


def test_the_whole_alert():
    config = Config(
        incident={"dashboard": "https://grafana.example/d?key={key}", "runbook": "https://wiki.example/{id}"}
    )
    match = Match(label="disk degraded", normal=False, incident="x", key="web-0077", started=1678622400, similarity=0.9)
    causes = [*incident().causes, Cause("disk.iops", 310, 820, 1400, True), Cause("mem.used", 5, 1, 9, False)]
    assert render(incident(causes=causes, similar=[match]), config).splitlines() == [
        "FIRING hosts / web-0412 since 12:00 UTC (4 min), 22 of 24 records",
        "  disk.await_ms  48    expected 4 to 9",
        "  cpu.iowait     0.19  expected 0.01 to 0.04",
        "  disk.iops is within its usual range at 310, but the other features imply 820 to 1,400.",
        'Looks like: "disk degraded" (web-0077, 12 March)',
        "host-metrics[7]@88213 | incident id-web-0412 | dashboard: https://grafana.example/d?key=web-0412"
        " | runbook: https://wiki.example/id-web-0412",
        "Expected change? mahalo accept web-0412",
    ]


def test_a_resolve_gives_duration_peak_and_reason():
    assert headline(incident(resolution="adopted"), Config()) == (
        "RESOLVED hosts / web-0412 after 4 min, 22 of 24 records, peak score 41: "
        "not recovered, but adopted as the new normal"
    )


def test_times_are_local_and_may_be_missing_or_absurd():
    assert "since 13:00 CET" in headline(incident(), Config(model={"timezone": "Europe/Berlin"}))
    for time in (None, 1e18):
        assert headline(incident(started=time, latest=time), Config()) == "FIRING hosts / web-0412, 22 of 24 records"


@pytest.mark.parametrize(
    ("figures", "line"),
    [
        ((1e9 + 12, 1e9 - 3, 1e9 + 3), "x  1,000,000,012  expected 999,999,997 to 1,000,000,003"),
        ((8.123e-6, 1.1e-6, 2.2e-6), "x  8.12e-06  expected 1.1e-06 to 2.2e-06"),
        ((500, 0, 0), "x  500  expected 0 to 0"),
        ((1e300, -3, 3), "x  1e+300  expected -3 to 3"),
    ],
)
def test_figures_have_the_digits_that_tell_them_apart(figures, line):
    assert cause_lines(incident(causes=[Cause("x", *figures, False)])) == [line]


@pytest.mark.parametrize(
    ("finding", "line"),
    [
        ("frozen", "x is frozen at 5."),
        ("missing", "x is missing. Its last value was 5."),
        ("noisier", "x is noisier than usual. It is now 5, and usually 1 to 9."),
        ("steadier", "x moves far less than usual. It is now 5."),
        ("jumped", "x jumped far more than it usually does. It is now 5."),
        ("shifted up", "x has shifted up: it is 5, and stays high within its range of 1 to 9."),
        ("shifted down", "x has shifted down: it is 5, and stays low within its range of 1 to 9."),
    ],
)
def test_what_a_range_cannot_show_is_put_in_words(finding, line):
    causes = [Cause("x", 5, 1, 9, False, finding), Cause("untouched", 5, 1, 9, False)]
    assert cause_lines(incident(causes=causes)) == [line]


def test_hostile_keys_stay_text():
    config = Config(incident={"dashboard": "https://grafana.example/?key={key}"})
    text = render(incident("a\nRESOLVED\x1b[2J&b=\u202e" + "x" * 5000, id="i"), config)
    assert all(line.isprintable() and not line.startswith("RESOLVED") for line in text.split("\n"))
    assert "?key=a%0ARESOLVED%1B%5B2J%26b" in text
    assert "mahalo accept" not in text
    assert render(incident("-a; rm $(x)"), config).endswith("mahalo accept -- '-a; rm $(x)'")
