"""What kerncast raises."""


class Error(Exception):
    """The base of the others."""


class NotFoundError(Error):
    """The model's files cannot be found or downloaded."""


class ModelError(Error):
    """They are damaged, or ask for something that is not supported."""


class BuildError(Error):
    """The compiled model cannot be built or loaded."""


class InputError(Error, ValueError):
    """An argument, prompt, image or recording is not one that can be taken."""


class ContextFullError(InputError):
    """The tokens do not fit in the context."""


class OutOfMemoryError(Error, MemoryError):
    """The system has no more memory."""
