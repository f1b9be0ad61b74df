"""The base of each plugin's options, and the one place that validates them."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import pydantic

from statekeep_core._errors import ConfigError
from statekeep_core._uri import Uri

OptionsT = TypeVar("OptionsT", bound="Options")


class Options(pydantic.BaseModel):
    """A plugin's settings. Fields come from the URI's address, its query, then keywords.

    Give a secret `repr=False` or the type `SecretStr`: it then stays out of `to_dict`.
    An `alias` gives an option a name that pydantic reserves, such as `schema`.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    #: The fields that `from_uri` fills and `to_uri` shows. They are not options of their own.
    address_fields: ClassVar[frozenset[str]] = frozenset()
    #: The suffixes that the scheme may have, as in `postgresql+psycopg`.
    drivers: ClassVar[frozenset[str]] = frozenset()
    #: False if another process cannot reach the same data.
    portable: ClassVar[bool] = True

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        """Fields from the part of the URI before its query."""
        return {}

    @classmethod
    def passes_on(cls, name: str) -> bool:
        """Whether `from_uri` takes this name from the URI's query, for the service's client."""
        return False

    def to_uri(self, uri: Uri) -> str:
        """A URI, without query or secret, that names the same place from any folder."""
        return str(uri)


def option_names(model: type[Options]) -> set[str]:
    fields = model.model_fields
    return {fields[name].alias or name for name in fields.keys() - model.address_fields}


def validate(model: type[OptionsT], values: Mapping[str, Any], scheme: str) -> OptionsT:
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, item['loc'][:1]))}: {item['msg']}".removeprefix(": ")
            for item in error.errors(include_input=False)
        ).replace("Value error, ", "")
    # Raised out here because pydantic's error, as a context, would hold the rejected input.
    raise ConfigError(f"Bad option for {scheme}: {problems.rstrip('.')}.")


def shareable(options: Options) -> dict[str, Any]:
    """The options that were given, as JSON, less the secrets."""
    fields = type(options).model_fields
    names = {
        name
        for name in options.model_fields_set - options.address_fields
        if fields[name].repr and not hasattr(getattr(options, name), "get_secret_value")
    }
    return options.model_dump(mode="json", include=names, by_alias=True)
