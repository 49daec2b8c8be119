"""The units that dashboards write after a number. They choose a prefix for each cell, so it must be multiplied out."""

_DECIMAL = {"n": 1e-9, "u": 1e-6, "\N{MICRO SIGN}": 1e-6, "\N{GREEK SMALL LETTER MU}": 1e-6, "m": 1e-3, "": 1.0}
_DECIMAL |= {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", 1)}
_BYTES = ("B", "b", "B/s", "b/s", "bps", "Bps", "bit/s")
_PREFIXED = ("s", "Hz", "W", "Wh", "VA", "var", "V", "A", "J", "Pa", "bar", "g", "m", "L", "l", "N", "Nm", "p/s")
_PLAIN = "°C °F ° rpm RPM psi ppm ppb dB dBm lux %H %RH m/s km/h mph m³ m3 m³/h m3/h L/min l/min L/s l/s µg/m³"
_RATES = ("req/s", "ops/s", "io/s", "rd/s", "wr/s", "c/s", "msg/s", "rps", "iops", "ops")
_COUNTS = {"K": 1e3, "k": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}
_SECONDS = {"sec": 1, "second": 1, "min": 60, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}

SCALES: dict[str, float] = {
    **{prefix + unit: scale for unit in (*_PREFIXED, *_BYTES) for prefix, scale in _DECIMAL.items()},
    **{prefix + unit: scale for unit in _BYTES for prefix, scale in _BINARY.items()},
    **dict.fromkeys([*_PLAIN.split(), *_RATES], 1.0),
    **{f"{count} {rate}": scale for rate in _RATES for count, scale in _COUNTS.items()},
    **_COUNTS,
    **{unit + plural: float(scale) for unit, scale in _SECONDS.items() for plural in ("", "s")},
    "h": 3600.0,
    "cm": 0.01,
    "hPa": 100.0,
}
"""What to multiply by, to get seconds, bytes, watts and so on."""
