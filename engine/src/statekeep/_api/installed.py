"""A listing of the installed plugins."""

from statekeep._errors import PluginError
from statekeep._records import BackendInfo
from statekeep_core import Options, _plugins
from statekeep_core._connection import CoreOptions

_HINT = "It comes with {}: in statekeep's checkout, run pip install {}."
_FOLDERS = {"memory": "memory", "file": "filesystem", "sqlite": "sqlite"}
_EXTRAS = {
    **{name: name for name in ("s3", "postgres", "mysql", "redis", "dynamodb", "mongodb")},
    "postgresql": "postgres",
    "mariadb": "mysql",
    "rediss": "redis",
    "az": "azure",
    "encrypted": "encryption",
}
#: How to install each of our own schemes. The core finds this through an entry point.
INSTALL_HINTS = {
    **{scheme: _HINT.format(f"statekeep-{x}", f"./plugins/{x}") for scheme, x in _FOLDERS.items()},
    **{scheme: _HINT.format(f"statekeep[{x}]", f'".[{x}]"') for scheme, x in _EXTRAS.items()},
}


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
