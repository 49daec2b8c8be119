"""What the name of a field suggests."""

import re
from collections.abc import Callable


def _words(name: str) -> str:
    """
    >>> _words("src.HostName")
    'src_host_name'
    """
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _ends_in(words: str) -> Callable[[str], bool]:
    """A test for names that end in one of the words, as `host`, `src.host` and `SourceHost` do."""
    ending = re.compile(rf"(^|_)({words})$")
    return lambda name: bool(ending.search(_words(name)))


def _has(words: str) -> Callable[[str], bool]:
    inside = re.compile(rf"(^|_)({words})(_|$)")
    return lambda name: bool(inside.search(_words(name)))


def _is(words: str) -> Callable[[str], bool]:
    """A test of a name's last part alone."""
    whole = re.compile(words)
    return lambda name: bool(whole.fullmatch(_words(name.rpartition(".")[2])))


def _naming(things: str) -> Callable[[str], bool]:
    return _ends_in(f"({things})_?(name|id)?")


time = _ends_in("timestamp|datetime|time|date|ts|epoch|at|(time|ts|timestamp)_(s|ms|us|ns|utc)")
maybe_time = _is("t|tm|clock|stamp|when|sampled|created|logged")
surely_time = _is("timestamp|datetime|date_time|time|date|ts")
date = _has("date|datetime")
calendar = _is(
    "year|quarter|month|week|day|hour|minute|week_?day|day_?of_?(week|month|year)|hour_?of_?day|do[wy]|is_?weekend"
)
setting = _is("interval|period|.*version")
identifier = _ends_in("id|uuid|index|idx|row|seq|sequence|serial|pid|port|unnamed_0|itemid|hostid")
label = _ends_in(
    "labels?|class|y|anomaly|anomalous|outlier|attack|fault|failure|fraud|change_?point|(att|attack|anomaly|fault)_flag|"
    "ground_?truth"
)

_host = _naming("host|instance|node|server|machine|pod")
no_host = _ends_in("(plugin|type)_instance|service_instance_id")
"""Those of collectd are parts of a host, and that of OpenTelemetry changes with each start."""
service = _naming("service|app|application")
thing = _naming(
    "device|unit|asset|station|tenant|equipment|meter|vehicle|container|source|client|entity|resource|site|plant"
)
key = _naming("host|device|machine|sensor|node|instance|server|pod|unit|asset|station|service|tenant|key")
routing = _naming("team|owner|squad|env|environment|stage|tier|region|zone|dc|datacenter|cluster|namespace|job|service")

metric = _is(
    "(metric|measurement|measure|field|tag|variable|parameter|signal|kpi|counter|point)_?(name|path|key)?|plugin"
)
surely_metric = _is("(metric|measurement)_?(name)?")
maybe_metric = _is(
    "name|n|type|type_instance|namespace|sensor|sensor_?(name|type|id)|channel|item|key|id|kind|quantity"
)
metric_part = _is("name|type|type_instance|namespace")
holds_tags = _is("tags|labels|dimensions|dims|attributes|attrs")
holds_fields = _is("fields")
part = _is("cpu|core|mode|state|device|disk|interface|path|mountpoint|direction|plugin_instance|le|quantile")
"""Of a host. It is no key, and worth its place in a name even while there is only one."""
value = _is("(metric|sensor|tag|measure|double|float|num|numeric)?_?(value|val|reading)|v|measurement|data")
_value_holder = _is("values?|points|datapoints")
value_names = _is("(ds|value|column|field)?_?names|columns")
unit = _is("units?|u|uom|quality|description|help")

status = _ends_in("status|(status|response|http|return|error)_?code|code|level|severity|outcome|result")
request = _ends_in("method|path|url|uri|endpoint|route|operation")
duration = _has("latency|duration|elapsed|took|rt|(response|request|processing)_time")
failure = _has("err|error|errors|fail|failed|failure|fatal|crit|critical|timeout|denied|refused")

resting = _has("stop|stopped|closed?|down|inactive|idle|disabled|standby|low|normal|ok|good")

counter = _has(
    "(bytes|packets)_(sent|recv)|(err|drop)_(in|out)|reads|writes|(read|write)_(bytes|time)|io_time|uptime|"
    "interrupts|context_switches|forked|swap_(in|out)|cpu_time"
)
level = _has("used|free|available|avail|percent|cached|temp|temperature|load\\d*|active|inactive|slab|mem|memory")


def host(name: str) -> bool:
    return _host(name) and not no_host(name)


def parent(name: str) -> str:
    return name.rpartition(".")[0]


def holds_values(name: str) -> bool:
    """Whether it says nothing of what is measured, as `Value`, `values.0` and `value.max` do not."""
    return value(name) or _value_holder(parent(name))


def depth_in_metric(name: str) -> int:
    """Where a field's text belongs in a metric's name: `memory` before `used`."""
    if _is("namespace|measurement|plugin")(name):
        return 0
    return 2 if _is("field|type_instance")(name) else 1


def look_alike(words: list[str]) -> bool:
    """Whether they differ only in numbers or a last letter, as the members of a fleet do.

    >>> look_alike(["web-1", "web-22"]), look_alike(["P1.FLOW", "P1.AMPS"])
    (True, False)
    """
    stems = {re.sub(r"[\da-f-]{8,}|\d+|(?<![A-Za-z])[A-Za-z]$", "", word) for word in words}
    return 2 * len(stems) <= len(words)
