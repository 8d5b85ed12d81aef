"""The device on which this process computes."""


def active_device() -> str:
    return "cpu"
