"""The errors that Tidegate raises."""


class TidegateError(Exception):
    """The base of every error that Tidegate raises on purpose."""


class ConfigError(TidegateError):
    """A setting or a file cannot be used."""


class BrokerUnavailable(TidegateError):
    """Kafka cannot be reached."""
