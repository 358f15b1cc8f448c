"""An erasure that is audited and then undone, so that one sealed model serves for many trials of a cheat.

The order goes through the real auditor and holder as the controller would send it. Then both are
put back as they were, which is possible because every party is a thread of this process.
"""

import secrets
from typing import cast

from expunge.errors import InputError
from expunge.v1 import Order
from expunge.vocabulary import Action
from expunge_auditor.service import Auditor
from expunge_controller.party import encrypt_to_auditor
from expunge_controller.service import Controller
from expunge_sim.cheats.processor import Dishonest
from expunge_sim.client import Client
from expunge_sim.fleets.threads import ThreadFleet


def verdict_on_erasing(client: Client, name: str, subject: str) -> str:
    servicers = {party: server.servicer for party, server in cast(ThreadFleet, client.fleet).servers.items()}
    controller, auditor = cast(Controller, servicers["controller"]), cast(Auditor, servicers["auditor"])
    model, kit = controller.engine.lineage.get(name), client.folder.kit(subject)
    if not (opening := kit and client.kits.opening(kit)):
        raise InputError(f"subject {subject} has no records")
    holder, sealed = servicers[model.spec.holder], auditor.registry.get(name)
    order = Order(change_id=secrets.token_hex(16), action=Action.ERASE, pseudonyms=[opening.pseudonym])
    if isinstance(holder, Dishonest):
        holder.overlay.forged[name] = None
    envelope = encrypt_to_auditor(controller.party, opening, order.change_id)
    outcome = controller.engine.orders.carry_out(model, order, [envelope])
    if isinstance(holder, Dishonest):
        holder.overlay.undo(name)
    if outcome.version == 0:
        auditor.registry.save(sealed)
    return outcome.findings[0].verdict
