"""Builds dashboard.json. After a change, run `python deploy/grafana/dashboard.py`."""

import json
import re
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

TARGET = Path(__file__).with_suffix(".json")
SOURCE = styles.DataSourceRef("prometheus", "${datasource}")


def query(expression, legend=""):
    """Limits each metric in the expression to the chosen detector."""
    limited = re.sub(r"(mahalo_\w+)(?:\{(.*?)\})?", r'\1{detector="$detector",\2}', expression).replace(",}", "}")
    return prometheus.Dataquery().datasource(SOURCE).expr(limited).legend_format(legend)


def rate(counter, by=""):
    grouping = f" by ({by}) " if by else ""
    return f"sum{grouping}(rate({counter}[$__rate_interval]))"


def quantiles(histogram, **named):
    return [query(f"histogram_quantile({q}, {rate(f'{histogram}_bucket', 'le')})", name) for name, q in named.items()]


def panel(kind, title, description, queries, span):
    targets = [target.ref_id(chr(ord("A") + index)) for index, target in enumerate(queries)]
    return kind.Panel().title(title).description(description).datasource(SOURCE).targets(targets).span(span).height(8)


def figure(title, description, expression, above_zero=None):
    steps = [models.Threshold(None, "text")]
    if above_zero:
        steps.append(models.Threshold(1, above_zero))
    return (
        panel(stat, title, description, [query(expression).instant()], span=4)
        .height(4)
        .unit("short")
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def graph(title, description, *queries, unit="short", span=8):
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
    colors = dashboard.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC)
    lines = panel(timeseries, title, description, [one.range() for one in queries], span)
    return lines.unit(unit).legend(legend).tooltip(tooltip).color_scheme(colors)


def logarithmic(graph):
    return graph.scale_distribution(common.ScaleDistributionConfig().type(styles.ScaleDistribution.LOG).log(10))


def listing(title, description, expressions, span):
    """A table with one column for each expression, joined on their labels."""
    queries = [query(expression).instant().format(PromQueryFormat.TABLE) for expression in expressions.values()]
    columns = [f"Value #{chr(ord('A') + index)}" for index in range(len(queries))] if len(queries) > 1 else ["Value"]
    names = {"excludeByName": {"Time": True}, "renameByName": dict(zip(columns, expressions, strict=True))}
    return (
        panel(table, title, description, queries, span)
        .with_transformation(models.DataTransformerConfig("merge", options={}))
        .with_transformation(models.DataTransformerConfig("organize", options=names))
    )


# Counts are summed over a group's members. What two members may both report, just after a rebalance, takes the maximum.
THRESHOLD = "max(mahalo_threshold)"
ROWS = {
    "Now": [
        figure("Open incidents", "Silences and muted ones included.", "sum(mahalo_incidents_open)", "red"),
        figure("Keys ready", "Keys that are scored.", 'sum(mahalo_keys{state="ready"})'),
        figure("Keys warming", "Keys that are still learning a baseline.", 'sum(mahalo_keys{state="warming"})'),
        figure("Keys silent", "Keys that have stopped reporting.", 'sum(mahalo_keys{state="silent"})', "orange"),
        figure("Lag", "Messages not yet read.", "sum(mahalo_lag_messages)"),
        figure("Members ready", "Processes that pass /readyz.", "sum(mahalo_ready)"),
    ],
    "Where": [
        listing(
            "Worst open incidents",
            "Each member names at most 100.",
            {"peak score": "sort_desc(max by (key, source, kind, severity, muted) (mahalo_incident_peak))"},
            span=10,
        ),
        logarithmic(
            graph(
                "Top keys",
                "Peak score over the last minute of each member's 20 highest keys, and of pinned keys.",
                query("topk(10, max by (key, source) (mahalo_key_score))", "{{key}} {{source}}"),
                query(THRESHOLD, "threshold"),
                span=14,
            )
        ),
    ],
    "Why": [
        panel(
            heatmap,
            "Distance",
            "Records a second by Mahalanobis distance. Clean records lie near the square root of the feature count.",
            [query(rate("mahalo_distance_bucket", "le"), "{{le}}").range().format(PromQueryFormat.HEATMAP)],
            span=7,
        )
        .calculate(False)
        .color(heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64).exponent(0.5)),
        logarithmic(
            graph(
                "Score against threshold",
                "A record above the threshold is an alarm.",
                *quantiles("mahalo_score", median=0.5, p99=0.99),
                query("max(mahalo_key_score)", "highest"),
                query(THRESHOLD, "threshold"),
                span=7,
            )
        ),
        listing(
            "Features, observed against expected",
            "The three most responsible features of each member's 20 worst open incidents.",
            {
                "observed": "max by (key, source, feature) (mahalo_feature_observed)",
                "expected from": "max by (key, source, feature) (mahalo_feature_expected_low)",
                "to": "max by (key, source, feature) (mahalo_feature_expected_high)",
            },
            span=10,
        ),
    ],
    "Trust": [
        graph(
            "Alarm rate against the promised rate",
            "Outside incidents the two should be close. A fixed threshold promises no rate.",
            query(rate("mahalo_alarms_total") + " / " + rate('mahalo_records_total{status="ok"}'), "observed"),
            query("max(mahalo_promised_alarm_ratio)", "promised"),
            unit="percentunit",
        ),
        graph(
            "Baselines adopted",
            "Lasting changes that became a key's new normal, over the past hour.",
            query("round(sum(increase(mahalo_adoptions_total[1h])))", "adopted"),
        ),
        logarithmic(
            graph(
                "Conditioning",
                "The worst condition number of any key. Near 1e6, some features are nearly copies of others.",
                query("max(mahalo_condition_number)", "worst key"),
            )
        ),
    ],
    "Pipeline": [
        graph("Throughput", "Records a second.", query(rate("mahalo_records_total", "status"), "{{status}}")),
        graph(
            "Rejects",
            "Records a second that could not be used.",
            query(rate('mahalo_records_total{status="rejected"}'), "all"),
            query(rate("mahalo_rejects_total", "reason"), "{{reason}}"),
        ),
        graph(
            "Latency",
            "From a message's Kafka timestamp to its result.",
            *quantiles("mahalo_latency_seconds", median=0.5, p99=0.99),
            unit="s",
        ),
        graph(
            "Snapshot age",
            "After a crash, the records of this much time are replayed.",
            query("time() - min(mahalo_snapshot_timestamp_seconds)", "oldest"),
            unit="s",
        ),
        graph(
            "Delivery",
            "Notifications over the past five minutes.",
            query(
                "round(sum by (receiver, outcome) (increase(mahalo_notifications_total[5m])))",
                "{{receiver}} {{outcome}}",
            ),
        ),
        graph(
            "Undelivered",
            "Notifications that wait for a receiver.",
            query("sum by (receiver) (mahalo_notifications_pending)", "{{receiver}}"),
        ),
    ],
}


def build():
    detectors = (
        dashboard.QueryVariable("detector")
        .datasource(SOURCE)
        .query("label_values(mahalo_healthy, detector)")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    board = (
        dashboard.Dashboard("Mahalo")
        .uid("mahalo")
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(detectors)
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for one in panels:
            board.with_panel(one)
    built = json.loads(JSONEncoder().encode(board.build()))
    for number, one in enumerate(built["panels"], 1):
        one["id"] = number
    return json.dumps(built, indent=1) + "\n"


if __name__ == "__main__":
    TARGET.write_text(build())
