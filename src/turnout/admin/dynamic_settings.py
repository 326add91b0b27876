"""The routes that show a broker's settings, and change the dynamic ones for the whole cluster."""

from functools import partial
from urllib.parse import unquote_plus

from turnout.admin.http.routing import ADMIN, AdminRequest, Routes, StatusResponse
from turnout.auth.principals import Access
from turnout.cluster.live_settings import read_dynamic
from turnout.config import changes
from turnout.config.setting_field import CLOSED, listed
from turnout.config.settings import FIELDS_BY_KEY, Settings
from turnout.errors import BadSettings, PreconditionFailed

routes = Routes(f"{ADMIN}/brokers/configuration")


@routes.add("GET", "", Access.SUPERUSER)
async def dynamic_keys(call: AdminRequest) -> object:
    return changes.DYNAMIC_KEYS


@routes.add("GET", "/values", Access.SUPERUSER)
async def dynamic_values(call: AdminRequest) -> object:
    """All that the record has, including what only Apache Pulsar knows."""
    return {key: changes.shown(key, text) for key, text in sorted((await read_dynamic(call.cluster.store)).items())}


@routes.add("GET", "/runtime", Access.SUPERUSER)
async def settings_in_force(call: AdminRequest) -> object:
    """Leaves out those that may hold a secret."""
    settings = call.cluster.settings
    return {key: changes.as_text(getattr(settings, field.name)) for key, field in FIELDS_BY_KEY.items() if field.repr}


@routes.add("POST", "/{configName}/{configValue}", Access.SUPERUSER)
async def set_dynamic(call: AdminRequest) -> object:
    # Pulsar's admin client writes a space as a plus sign.
    return await _change(call, "update", unquote_plus(call.segments["configValue"], errors="surrogateescape"))


@routes.add("DELETE", "/{configName}", Access.SUPERUSER)
async def delete_dynamic(call: AdminRequest) -> object:
    return await _change(call, "delete", None)


def _refuse_lockout(call: AdminRequest, settings: Settings) -> None:
    """Two changes would shut out the very calls that could undo them, or that move topics between brokers."""
    key = call["configName"]
    if key == "superUserRoles" and settings.authorization and call.caller:
        for role in call.caller.roles:
            if role not in listed(settings.superusers):
                raise BadSettings(
                    f"the list would then leave out your own role, {role[:100]!r}, so you could not undo the change. "
                    "Have a superuser who stays on the list make this change"
                )
    turns_tls_on = settings.client_tls and not call.cluster.live_settings.configured.client_tls
    if key == "brokerClientTlsEnabled" and turns_tls_on and settings.web_tls_port == CLOSED:
        raise BadSettings("brokers could no longer call each other. Set webServicePortTls on all of them first")


async def _change(call: AdminRequest, verb: str, text: str | None) -> object:
    key = call["configName"]
    try:
        await call.cluster.live_settings.change(key, text, partial(_refuse_lockout, call))
    except BadSettings as error:
        # Each begins as Pulsar's does, for the scripts that look for those words.
        if key not in changes.DYNAMIC_KEYS:
            raise PreconditionFailed(f"Can't {verb} non-dynamic configuration: {error}") from None
        cause = error if str(error).startswith(key) else f"cannot {verb} {key}: {error}"
        raise PreconditionFailed(f"Invalid dynamic-config value: {cause}") from None
    await call.broker.refresh_policies()
    return StatusResponse(200)
