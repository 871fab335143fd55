"""The exceptions that the library raises. Each message is one line that a user can act on."""


class NirError(Exception):
    """Base of every error that o3d-nir raises on purpose."""


class UsageError(NirError, ValueError):
    """An option or a config is wrong, whatever the input."""


class InputError(NirError, ValueError):
    """A cloud or its file cannot be read, written or coded as asked."""


class StreamError(NirError, ValueError):
    """A .nir stream is damaged, or needs something that is not installed."""
