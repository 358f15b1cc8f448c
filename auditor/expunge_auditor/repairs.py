"""The auditor's own damaged snapshots: making them again, and never blaming a holder for them."""

from contextlib import suppress
from dataclasses import replace

from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import digest
from expunge.models.capabilities import attested_of
from expunge.models.predictor import Release
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1 import Trouble
from expunge.vocabulary import Audit
from expunge_auditor.audited_model import AuditedModel
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy
from expunge_auditor.locks import repeated_on_overlap
from expunge_auditor.registry import Registry
from expunge_auditor.snapshots import Snapshot

LOST_CHANGE = "it has lost its account of the last change"


class Repairs:
    def __init__(self, party: Party, registry: Registry, inspection: Inspection) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self.lost_changes: dict[str, str] = {}
        """By model, the id of a change that its holder may have made, and that the auditor has forgotten."""
        self._without_snapshot: set[str] = set()
        self._notes: dict[str, Trouble] = {}

    def note(self, key: str, text: str) -> None:
        """Report damage to the operator. The key of a note that may hold a model up is the model's name."""
        if key not in self._notes:
            self._party.journal.record("damaged", model=key, reason=text)
        noticed = wire.pack_time(self._party.clock.now())
        self._notes[key] = Trouble(party=self._party.name, text=text, noticed=noticed)

    def troubles(self) -> list[Trouble]:
        """Every note, marked as `blocking` while its model still waits."""
        waiting = self._without_snapshot | self._registry.lost()
        blocked = {name for name in waiting if not ((model := self._registry.find(name)) and model.retired)}
        return [
            Trouble(party=note.party, text=note.text, noticed=note.noticed, blocking=key in blocked)
            for key, note in list(self._notes.items())
        ]

    def ensure(self, model: AuditedModel) -> None:
        """Make sure that a sealed model can be audited. Call it with its lineage's lock held.

        Raises `DAMAGED` if what is lost cannot be made again, and `UNAVAILABLE` while its holder is down.
        """
        if not model.retired and model.name in self._registry.lost():
            raise self.lost_track(model.name)
        if not model.retired and model.seal:
            if model.change_id and model.expected and not self._readable(model.expected):
                self.lost_changes[model.name] = model.change_id
                self._registry.close_change(model)
            if not self._readable(model.snapshot):
                self._replace_snapshot(model)
        self._without_snapshot.discard(model.name)

    def made_lost_change(self, model: AuditedModel) -> bool:
        """Whether the holder's version is the result of a change that the auditor has forgotten."""
        lost = self.lost_changes.get(model.name)
        if lost is None or lost == model.change_id or self._registry.outcome(model.name, lost):
            return False
        with holder_answers():
            made = self._inspection.show(model, brief=True).version.change_id == lost
        if made:
            self.note(f"{model.name}/{lost}", f"it had lost its account of a change to {model.name}")
        return made

    def retry(self) -> None:
        """Try again to make each lost snapshot, whose holder may have been down."""
        for name in sorted(self._without_snapshot):
            with suppress(ExpungeError):
                self._ensure_known(name)
        self.destroy_unlisted()

    def destroy_unlisted(self) -> None:
        """Destroy blobs from before a restore. Raises `DAMAGED` while one may be a model's only snapshot."""
        if self._party.store.unlisted:
            for name in self._registry.all():
                self._ensure_known(name)
            self._party.store.destroy_unlisted()

    @repeated_on_overlap
    def _ensure_known(self, name: str) -> None:
        if known := self._registry.find(name):
            with self._registry.locked(known.spec):
                if model := self._registry.find(name):
                    self.ensure(model)

    def cannot(self, name: str, why: str) -> ExpungeError:
        """The error for a model that cannot be audited because of the auditor's own damage."""
        message = f"{self._party.name} cannot audit {name}, through no fault of its holder: {why}"
        return ExpungeError(Reason.DAMAGED, f"{message}. Put its latest files back, or retire the model")

    def lost_track(self, name: str) -> ExpungeError:
        return self.cannot(name, "it has lost track of the model's members")

    def _replace_snapshot(self, model: AuditedModel) -> None:
        if model.name not in self._without_snapshot:
            self._without_snapshot.add(model.name)
            self._notes.pop(model.name, None)
        self.note(model.name, f"its snapshot of {model.name} was found damaged, or from an earlier backup")
        snapshot = self._rebuild(model)
        with self._registry.snapshots.keeping(model, snapshot) as model.snapshot:
            self._registry.save(model)

    def _readable(self, blob_id: str | None) -> bool:
        try:
            self._registry.snapshots.load(blob_id)
        except ExpungeError:
            return False
        return True

    def _rebuild(self, model: AuditedModel) -> Snapshot:
        """From the holder's state, which is believed only if the verified version commits to it."""
        try:
            with holder_answers():
                shown = self._inspection.show(model)
        except Discrepancy as found:
            raise self.cannot(model.name, f"its snapshot is lost, and {found}") from None
        if digest(shown.signed) != model.last_digest:
            raise self.cannot(model.name, "it has lost track of the model's versions")
        model.last_verified.version.CopyFrom(shown.signed)
        model.last_verified.attested |= bool(attested_of(model.kind, shown.state))
        if model.spec.audit != Audit.Q2:
            examiner = self._inspection.examiner(model)
            return examiner.snapshot(
                shown.state, shown.draws, Release.of(model.kind, model.layout, shown.state, shown.draws)
            )
        # Under Q2 no version commits to the parameters, so what a holder serves now proves nothing.
        for snapshot in map(Snapshot.parse, self._party.store.read_unlisted()):
            if shown.commits_to(snapshot.state):
                return replace(snapshot, draws=shown.draws, slow=snapshot.slow[:0])
        raise self.cannot(model.name, "its snapshot is lost, and under Q2 nobody else has the probes' scores")
