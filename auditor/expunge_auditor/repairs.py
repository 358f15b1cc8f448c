"""The auditor's own damaged snapshots: making them again, and never blaming a holder for them."""

from contextlib import suppress

from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import digest, peek
from expunge.models.capabilities import attested_of
from expunge.models.head import Head
from expunge.protocol import wire
from expunge.runtime.party import Party
from expunge.v1.recovery_pb2 import Trouble
from expunge.v1.statements_pb2 import Seal, Signed
from expunge.vocabulary import Audit
from expunge_auditor.inspection import Inspection, holder_answers
from expunge_auditor.judgement import Discrepancy
from expunge_auditor.registry import AuditedModel, Registry
from expunge_auditor.snapshots import Showing, Snapshot


class Repairs:
    def __init__(self, party: Party, registry: Registry, inspection: Inspection) -> None:
        self._party, self._registry, self._inspection = party, registry, inspection
        self.troubles: dict[str, Trouble] = {}
        """Those that block a model are under its name."""
        self._lost_changes: dict[str, str] = {}

    def note(self, key: str, text: str, *, blocking: bool) -> None:
        if key not in self.troubles or blocking > self.troubles[key].blocking:
            self._party.journal.record("damaged", model=key, reason=text)
        noticed = wire.pack_time(self._party.clock.now())
        self.troubles[key] = Trouble(party=self._party.name, text=text, blocking=blocking, noticed=noticed)

    def ensure(self, record: AuditedModel) -> None:
        """Make sure that a sealed model's snapshots can be read. Call it with the registry's lock held.

        Raises `DAMAGED` if a lost one cannot be made again, and `UNAVAILABLE` while its holder is down.
        """
        trouble = self.troubles.get(record.name)
        if trouble and record.retired:
            trouble.blocking = False
        elif trouble and not record.seal:
            raise self.cannot(record, "it has lost track of the model's members")
        if record.retired or not record.seal:
            return
        if record.change_id and not self._readable(record.expected):
            self.lose_change(record.name, record.change_id)
            self._registry.close_change(record)
        if self._readable(record.snapshot):
            return
        text = f"its snapshot of {record.name} was found damaged, or from an earlier backup"
        self.note(record.name, text, blocking=True)
        snapshot = self._rebuild(record)
        with self._party.store.transaction():
            record.snapshot = self._registry.keep(record, snapshot)
            self._registry.save(record)
        self.troubles[record.name].blocking = False

    def lose_change(self, model: str, change_id: str) -> None:
        """Remember that the holder may have carried out a change of which the auditor has no record."""
        self._lost_changes[model] = change_id

    def made_lost_change(self, record: AuditedModel) -> bool:
        """Whether that explains why the holder does not serve the last verified version."""
        lost = self._lost_changes.get(record.name)
        if lost is None or lost == record.change_id or self._registry.outcome(record.name, lost):
            return False
        with holder_answers():
            made = self._inspection.show(record, brief=True).version.change_id == lost
        if made:
            self.note(
                f"{record.name}/{lost}",
                f"it had lost its record of a change to {record.name}",
                blocking=False,
            )
        return made

    def found_change(self, model: str) -> None:
        """The lost change is open again, so from now on it excuses nothing."""
        self._lost_changes.pop(model, None)

    def retry(self) -> None:
        """Try again to make each lost snapshot, whose holder may have been down."""
        for name in [name for name, trouble in self.troubles.items() if trouble.blocking]:
            with self._registry.lock, suppress(ExpungeError):
                self.ensure(self._registry.get(name))
        self.destroy_unlisted()

    def destroy_unlisted(self) -> None:
        """Raises `DAMAGED` while one of them may be the only good snapshot of a model."""
        if self._party.store.unlisted:
            with self._registry.lock:
                for record in self._registry.all().values():
                    self.ensure(record)
                self._party.store.destroy_unlisted()

    def cannot(self, record: AuditedModel, why: str) -> ExpungeError:
        message = f"{self._party.name} cannot audit {record.name}, through no fault of its holder: {why}"
        return ExpungeError(Reason.DAMAGED, f"{message}. Put its latest files back, or retire the model")

    def _readable(self, blob_id: str | None) -> bool:
        try:
            self._registry.load(blob_id)
        except ExpungeError:
            return False
        return True

    def _rebuild(self, record: AuditedModel) -> Snapshot:
        """From the holder's state, which is believed only if the verified version commits to it."""
        try:
            with holder_answers():
                shown = self._inspection.show(record)
        except Discrepancy as found:
            raise self.cannot(record, f"its snapshot is lost, and {found}") from None
        sealed = peek(Signed.FromString(record.seal or b""), Seal).version
        if digest(shown.signed) != (digest(record.standing.version) if record.version else sealed):
            raise self.cannot(record, "it has lost track of the model's versions")
        record.standing.version.CopyFrom(shown.signed)
        record.standing.attested |= bool(attested_of(record.kind, shown.state))
        if record.spec.audit == Audit.Q2:
            return self._stray_of(record, shown)
        return self._inspection.examiner(record).snapshot(shown.state, Head.of(record.kind, shown.state))

    def _stray_of(self, record: AuditedModel, shown: Showing) -> Snapshot:
        """Under Q2 no version commits to the parameters, so what a holder serves now proves nothing."""
        for snapshot in map(Snapshot.parse, self._party.store.read_unlisted()):
            if shown.commits_to(snapshot.state):
                return snapshot
        raise self.cannot(record, "its snapshot is lost, and under Q2 nobody else has the probes' scores")
