"""Counts as Prometheus metrics. Every name begins `tidegate_`."""

from collections.abc import Mapping, Sequence

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from tidegate.monitoring.histogram import Histogram

Labels = tuple[str, ...]


def counter(name: str, about: str, labels: Sequence[str], counts: Mapping[Labels, int]) -> Metric:
    family = CounterMetricFamily(f"tidegate_{name}", about, labels=labels)
    for values, count in sorted(counts.items()):
        family.add_metric(values, count)
    return family


def gauge(name: str, about: str, labels: Sequence[str], counts: Mapping[Labels, int]) -> Metric:
    family = GaugeMetricFamily(f"tidegate_{name}", about, labels=labels)
    for values, count in sorted(counts.items()):
        family.add_metric(values, count)
    return family


def histogram(
    name: str, about: str, labels: Sequence[str], each: Mapping[Labels, Histogram]
) -> Metric:
    family = HistogramMetricFamily(f"tidegate_{name}", about, labels=labels)
    for values, one in sorted(each.items()):
        family.add_metric(values, *one.sample())
    return family
