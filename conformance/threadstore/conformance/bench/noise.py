"""Compares noisy measurements, on the assumption that noise only adds time and occurs in bursts."""

from statistics import median

from threadstore.conformance.bench.results import Measurement

FASTEST_ROUND_COUNT = 3
"""How many of the fastest rounds estimate the noise: the fewest whose median ignores one outlier."""


def get_cost_ms(measurement: Measurement) -> float:
    """Return the median latency of the fastest round, in milliseconds."""
    return min(measurement["roundsMs"])


def compute_cost_ratio(current: Measurement, reference: Measurement) -> float:
    """Return the cost of `current` over that of `reference`, corrected for a slower CPU or disk."""
    machine_slowdowns = [1.0, _get_calibration_ms(current) / _get_calibration_ms(reference)]
    if current["diskPacesMs"] and reference["diskPacesMs"]:
        machine_slowdowns.append(min(current["diskPacesMs"]) / min(reference["diskPacesMs"]))
    return get_cost_ms(current) / get_cost_ms(reference) / max(machine_slowdowns)


def estimate_noise_factor(current: Measurement, reference: Measurement) -> float:
    """Return the factor by which the cost ratio may be too high: near 1, unless the load never dropped."""
    load_factor = max(1, median(current["pacesMs"]) / _get_calibration_ms(current))
    return _compute_spread(current) * _compute_spread(reference) * load_factor


def _compute_spread(measurement: Measurement) -> float:
    """Return the ratio of the slowest to the fastest among the fastest rounds: near 1 without noise."""
    return sorted(measurement["roundsMs"])[:FASTEST_ROUND_COUNT][-1] / get_cost_ms(measurement)


def _get_calibration_ms(measurement: Measurement) -> float:
    """Return the median calibration time of the provider's fastest rounds."""
    rounds = sorted(zip(measurement["roundsMs"], measurement["pacesMs"], strict=False))
    return median(calibration_ms for _, calibration_ms in rounds[:FASTEST_ROUND_COUNT])
