"""The error that users can act on."""


class AsrkitError(ValueError):
    """Bad input or an unmet condition. The message gives the place, the cause and a remedy."""
