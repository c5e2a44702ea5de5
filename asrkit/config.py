"""The base class of every algorithm's settings."""

from typing import Self

import msgspec

from asrkit.errors import AsrkitError

MAX_DIM = 1024  # Of a frame, whether computed or stored.


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Declare each field as `Annotated[type, msgspec.Meta(range, description=...)] = default`."""

    def checked(self) -> Self:
        """These settings, after the range checks that building them in Python skips. NumPy scalars are welcome."""
        try:
            return msgspec.convert(msgspec.to_builtins(self, enc_hook=lambda scalar: scalar.item()), type(self))
        except msgspec.ValidationError as error:
            raise AsrkitError(f"Bad setting in {type(self).__name__}: {error}. Give a value in its range.") from None
