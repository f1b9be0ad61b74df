"""A listing of the installed plugins."""

from statekeep._errors import PluginError
from statekeep._records import BackendInfo
from statekeep_core import Options, _plugins
from statekeep_core._connection import CoreOptions


def installed_backends() -> list[BackendInfo]:
    """Every installed scheme with the options that it takes. This imports each plugin."""
    claims = _plugins.installed()
    found = []
    for scheme, entries in sorted(claims.items()):
        info = BackendInfo(
            scheme=scheme,
            package=", ".join(map(_plugins.package_of, entries)),
            version=", ".join(entry.dist.version for entry in entries if entry.dist),
        )
        try:
            plugin = _plugins.load(scheme, claims)
        except PluginError as error:
            found.append(info.model_copy(update={"problem": str(error)}))
            continue
        models: list[type[Options]] = [plugin.options]
        if not plugin.is_layer:
            models.append(CoreOptions)
        options = {
            field.alias or name: field.description or ""
            for model in models
            for name, field in model.model_fields.items()
            if name not in model.address_fields
        }
        found.append(info.model_copy(update={"is_layer": plugin.is_layer, "options": options}))
    return found
