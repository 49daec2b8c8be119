"""Backtests and diagnoses on a real broker, and the report in a real browser."""

import re
import time

import polars as pl

from tests.offline.histories import FLAGS, fleet, mahalo, saved
from tests.servers import wait_until
from tests.servers.browser import chromium, errors
from tests.servers.service import host_records
from tests.servers.webhook import Webhook


def test_a_topic_is_backtested_without_a_trace_and_its_group_inspected(deploy, tmp_path):
    deployment, report = deploy({"state.snapshot_every": 1}, partitions=2), str(tmp_path / "report.html")
    last_week = {"timestamp_ms": int((time.time() - 8 * 86400) * 1000)}
    deployment.produce([message | last_week for message in host_records(10)])
    deployment.produce(host_records(600, start=10, faults=[(1, 450, 470), (4, 500, 520)]))
    with deployment.kafka.admin() as admin, Webhook() as deployment.hook:
        whole, recent = (deployment.command("backtest", "-o", report, *since) for since in ([], ["--since", "7d"]))
        assert not deployment.hook.requests
        assert not [name for name in admin.list_topics() if name.startswith(deployment.group)]
    deployment.hook = None
    deployment.settle(0)  # A new broker takes a moment before it can say that nothing was committed.
    assert re.search(r"Records +3,660", whole.output)
    assert re.search(r"Records +3,600", recent.output)
    opened = {incident.id for incident in deployment.uninterrupted()[1]}
    assert set(re.findall(r"\b[0-9a-f]{16}\b", whole.stdout)) == opened
    assert len(opened) == 2

    deployment.start().ready()
    wait_until(lambda: "6 models: 6 ready" in deployment.command("inspect").output, "the snapshots")
    assert re.search(rf"h4 in {deployment.topic}\[\d\]\n +Status +Ready", deployment.command("inspect", "h4").output)


def test_the_report_draws_by_itself_and_keeps_names_as_text(tmp_path):
    key, feature = "</script><img src=x onerror=alert(1)>", '<a href="//x">y</a>'
    table = fleet(faults=[(0, 600, 640), (1, 900, 930), (2, 1200, 1230)]).with_columns(
        pl.col("host").replace("h0", key)
    )
    report = tmp_path / "report.html"
    mahalo(
        "backtest", saved(table.rename({"x0": feature}), tmp_path / "f.csv"), *FLAGS, "--label", "label", "-o", report
    )
    with chromium() as page:

        def count(selector):
            return len(page.find_elements("css selector", selector))

        page.get(report.as_uri())
        wait_until(lambda: count(".js-plotly-plot") == 8, "the charts that are in view")
        page.find_element("css selector", "details:not([open]) summary").click()
        wait_until(lambda: count(".js-plotly-plot") == 9, "the chart of the opened incident")
        assert key in page.find_element("id", "incidents").text
        assert feature in [title.text for title in page.find_elements("css selector", ".annotation-text")]
        assert count("img, svg a") == 0
        assert page.execute_script("return performance.getEntriesByType('resource')") == []
        assert errors(page) == []
