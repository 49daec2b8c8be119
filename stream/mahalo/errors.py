"""Failures that are shown as one message, without a traceback."""


class UserError(ValueError):
    """A wrong call, config or file. The command exits with 2."""


class ServiceError(RuntimeError):
    """Something outside Mahalo failed, such as a broker or a receiver. The command exits with 1."""
