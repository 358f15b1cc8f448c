"""The parties around the one under test: our services in threads, whose calls a case can read and script."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from google.protobuf.message import Message

from expunge.errors import ExpungeError, Reason
from expunge.evidence.commitments import commit_draws
from expunge.evidence.signing import peek
from expunge.noise import Keyed
from expunge.privacy.draws import normal
from expunge.protocol import wire
from expunge.runtime.keys.identity import Caller
from expunge.runtime.server import Server
from expunge.v1 import Drawn, Draws, DrawsRequest, EndedModels, Order, Prediction, PredictRequest
from expunge.vocabulary import Role
from expunge_sim.cheats import locate

# Gets a request and the honest way to answer it, and gives the reply.
Script = Callable[[Any, Callable[[Any], Any]], Message]


@dataclass(frozen=True)
class ReceivedCall:
    party: str
    method: str
    request: Any
    caller: Caller


def down(request: Any, honestly: Callable[[Any], Any]) -> Message:
    raise ExpungeError(Reason.UNAVAILABLE, "this party is down")


def reply_lost(request: Any, honestly: Callable[[Any], Any]) -> Message:
    return down(honestly(request), honestly)


def always(reply: Message) -> Script:
    return lambda *_: reply


def skewed(request: PredictRequest, honestly: Callable[[PredictRequest], Prediction]) -> Prediction:
    """Scores that are a millionth too large."""
    reply = honestly(request)
    return Prediction(
        classes=reply.classes, scores=wire.pack_array(wire.unpack_array(reply.scores) * 1.000001)
    )


class StandIn(Server):
    """Adds each call to `received`, and answers it with the method's entry in `scripts` if it has one."""

    def __init__(self, role: Role, config: Path, received: list[ReceivedCall]) -> None:
        service = f"expunge_{role}.service"
        party = resolve_name(f"{service}:open_party")(config)
        self._role, self._received = role, received
        self._started = resolve_name(f"{service}:{role.title()}")(party)
        self.scripts: dict[str, Script] = {}
        # The suite itself orders the models, so a stand-in controller would have them destroyed as unknown.
        self._unless_scripted: dict[str, Script] = {"ReportHoldings": always(EndedModels())}
        self.fault = ""
        """What went wrong in it during this case, other than a refusal."""
        super().__init__(party, self._started)

    def cheat(self, name: str) -> None:
        """Answer as one of the simulation's dishonest parties from now on."""
        self.servicer = resolve_name(locate(self._role, name))(self.party, 0)

    def draw_unasked(self) -> None:
        """As the auditor, give draws even for a change that was sent straight to its holder."""

        def draw(request: DrawsRequest, honestly: Callable[[DrawsRequest], Draws]) -> Draws:
            order = peek(request.order, Order)
            known = self._started.registry.find(order.model.name)
            if known and known.change_id == order.change_id:
                return honestly(request)
            values = normal(Keyed(order.change_id.encode()), request.count)
            drawn = Drawn(model=order.model.name, change_id=order.change_id, digest=commit_draws(values))
            return Draws(values=wire.pack_array(values), statement=self.party.signer.sign(drawn))

        self._unless_scripted["GetDraws"] = draw

    def reset(self) -> None:
        """Drop the scripts and any cheat."""
        self.scripts.clear()
        self.fault = ""
        if type(self.servicer) is not type(self._started):
            # A new one, since the first remembers models as they were before the cheat changed them.
            self.servicer = type(self._started)(self.party)

    def stop(self) -> None:
        self.servicer = self._started
        super().stop()

    def dispatch(self, method: str, request: Message, caller: Caller) -> Message:
        def honestly(sent: Message) -> Message:
            return Server.dispatch(self, method, sent, caller)

        script = self.scripts.get(method) or self._unless_scripted.get(method)
        self._received.append(ReceivedCall(self.party.name, method, deepcopy(request), caller))
        try:
            return script(request, honestly) if script else honestly(request)
        except Exception as error:
            if not isinstance(error, ExpungeError):
                self.fault = f"{self.party.name} broke down in {method} ({type(error).__name__})"
            raise
