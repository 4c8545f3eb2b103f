"""Reading a process's metrics port, as Prometheus and a probe would."""

from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families


def get(port, path, host="127.0.0.1"):
    """The status and text, or None while nothing listens."""
    try:
        with closing(HTTPConnection(host, port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
    except ConnectionError:
        return None


def scrape(port):
    """By name and label values, the latter in the order of their labels' names."""
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }
