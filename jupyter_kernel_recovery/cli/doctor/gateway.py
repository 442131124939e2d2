"""What the gateway offers, if the config files or JUPYTER_GATEWAY_URL name one."""

import asyncio
import contextlib
from collections.abc import Iterator

from jupyter_server.gateway.gateway_client import GatewayClient
from traitlets import TraitError

from ...server.gateway.far import Far
from ...server.gateway.offer import Offer, ask_for_offer, offer_within
from ...settings.options import KernelRecovery
from ..servers import is_behind_gateway, mode_of, running_servers
from .check import Check

_WAIT = 10.0
_REACH = "Check that it runs, and GatewayClient's url, auth_token, auth_scheme and certificates."
_INSTALL = "Use a Jupyter server with jupyter-kernel-recovery as the gateway."
_ASK_THERE = "Run `jupyter kernel-recovery doctor` on the gateway."


def checks(settings: KernelRecovery) -> Iterator[Check]:
    try:
        client = GatewayClient(config=settings.config)
        if not client.gateway_enabled:
            return
    except TraitError as error:
        yield Check("gateway", "problem", str(error), "Correct that setting of GatewayClient.")
        return
    offer = asyncio.run(_ask(client))
    lacking = ", ".join(feature.name for feature in offer.features if not feature.works)
    if offer.supervises is None:
        yield Check("gateway", "problem", offer.detail, _REACH)
    elif lacking or offer.mode != "full":
        detail = f"{offer.detail}. Off: {lacking}" if lacking else offer.detail
        yield Check("gateway", "limited", detail, _ASK_THERE if offer.supervises else _INSTALL)
    else:
        yield Check("gateway", "ok", offer.detail)


def has_all_kernels(settings: KernelRecovery) -> bool:
    """Those of each running server; or, with none, those of the next."""
    if servers := running_servers():
        return all(is_behind_gateway(mode_of(api)) for api in servers.values())
    with contextlib.suppress(TraitError):
        return bool(GatewayClient(config=settings.config).gateway_enabled)
    return False


def about_the_host(settings: KernelRecovery) -> Iterator[Check]:
    yield Check("host", "ok", f"not examined, since no kernel runs on it. {_ASK_THERE}")


async def _ask(client: GatewayClient) -> Offer:
    return await offer_within(_WAIT, ask_for_offer(Far(client)))
