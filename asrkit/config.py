"""The base class of every algorithm's settings."""

import msgspec


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Declare each field as `Annotated[type, msgspec.Meta(range, description=...)] = default`."""
