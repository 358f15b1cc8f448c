"""Catching up after a restore from a backup.

The controller supplies the seals, audits and certificates that are missing, and the auditor believes only its
own signature on them. If they have a gap, the auditor has *lost track* of that model's members. It then signs
no certificate for the model's purpose until the gap is filled, or the model is retired.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.evidence.commitments import manifest_root
from expunge.evidence.signing import digest, peek
from expunge.runtime.catching_up import recall
from expunge.runtime.party import Party
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Audited, History, Leaf, ModelHistory, Order, Seal, Signed, Version
from expunge.vocabulary import AUDITED, Action, Relation, Role
from expunge_auditor import generations
from expunge_auditor.audited_model import DISPUTED, AuditedModel, root_of
from expunge_auditor.history import keep_requests
from expunge_auditor.judgement import resolution_for
from expunge_auditor.log import Log
from expunge_auditor.registry import SEAL, Registry
from expunge_auditor.repairs import Repairs

_SignedAudit = tuple[Signed, Audited]
_RESTORED = "it was restored from an earlier backup, and has caught up from the controller"


class AuditorRecovery:
    def __init__(self, party: Party, registry: Registry, log: Log, repairs: Repairs) -> None:
        self._party, self._registry, self._log, self._repairs = party, registry, log, repairs

    def catch_up(self) -> None:
        """Take up, in one transaction, all that the controller shows to have happened since the backup."""
        party, registry, size = self._party, self._registry, self._log.size()
        # What an answer shows to exist is stored at once, so that no later answer can take it back.
        incomplete = registry.expect(self._seals_and_audits(history := recall(party, Role.CONTROLLER, size)))
        incomplete -= self._retired()
        if wanted := [m.spec.name for m in history.models if m.spec.name in incomplete or self._behind(m)]:
            registry.expect(self._seals_and_audits(history := recall(party, Role.CONTROLLER, size, wanted)))
        with registry.transaction() as tx:
            log_grew, disputed = self._log.catch_up(tx, history), False
            keep_requests(party, history.requests)
            for told in history.models:
                if registry.has_replaced(told.spec):
                    # The controller has yet to record that this successor has replaced its model.
                    continue
                self._close_other_change(told)
                if told.spec.name in wanted:
                    self._replay(told)
                if (model := registry.find(told.spec.name)) is None or model.disputed:
                    continue
                if told.lapse.startswith(DISPUTED):
                    disputed |= self._take_dispute(tx, model, told.lapse)
                elif log_grew:
                    model.lapse = told.lapse
                    registry.save(model)
            registry.expect(())
        if wanted or log_grew or disputed:
            self._repairs.note("", _RESTORED)
        for name in registry.lost() - self._retired():
            self._repairs.note(name, f"it has lost track of {name}")

    def _take_dispute(self, tx: Transaction, model: AuditedModel, lapse: str) -> bool:
        """No re-check would find it again, and it may have added nothing to the log. Retirement ends it."""
        if not model.retired:
            model.lapse = lapse
            self._registry.save(model)
            self._log.revoke_relying_on(tx, model.name)
        return not model.retired

    def _retired(self) -> set[str]:
        """The models whose gaps no longer matter. A retired replica's still holds up its source."""
        known = self._registry.all()
        return {name for name, model in known.items() if root_of(model, known).retired}

    def _seals_and_audits(self, history: History) -> Iterator[tuple[str, str | int]]:
        """Each one that the history mentions, as `Registry.expect` takes it. A retirement hides nobody."""
        keyring, keys = self._party.keyring, self._party.directory.auditor.signing_keys
        for told in history.models:
            if told.HasField("number") and not told.retired:
                if told.spec.relation == Relation.TRAINED:
                    yield told.spec.name, SEAL
                    if told.number > (model.number if (model := self._registry.find(told.spec.name)) else 0):
                        yield told.spec.name, told.number
                if told.last_audit:
                    yield told.spec.name, told.last_audit
            with suppress(ExpungeError):
                yield keyring.verify(told.seal, Seal, Role.AUDITOR).model, SEAL
            yield from ((a.model, a.change_id) for _, a in self._own_audits(told) if not _place(a)[0])
        for text in history.certificates:
            with suppress(ExpungeError):
                for finding in certificates.verify_any(text, keys).predicate.findings:
                    if finding.verdict in AUDITED:
                        yield finding.model, peek(finding.version, Version).change_id

    def _own_audits(self, told: ModelHistory) -> Iterator[_SignedAudit]:
        for signed in told.audits:
            with suppress(ExpungeError):
                yield signed, self._party.keyring.verify(signed, Audited, Role.AUDITOR)

    def _behind(self, told: ModelHistory) -> bool:
        if self._registry.has_replaced(told.spec):
            return False
        if told.last_audit:
            return self._registry.outcome(told.spec.name, told.last_audit) is None
        model = self._registry.find(told.spec.name)
        if model is None or model.version is None:
            return told.HasField("number") and not (model and model.seal)
        return (told.retired, told.number) > (model.retired, model.version.number)

    def _close_other_change(self, told: ModelHistory) -> None:
        """The controller has one change open at a time, so any other was finished or cancelled."""
        model, change_id = self._registry.find(told.spec.name), told.change.change_id
        if change_id and change_id != (model and model.change_id):
            self._repairs.lost_changes[told.spec.name] = change_id
        if model and model.change_id not in (None, change_id):
            self._registry.close_change(model)

    def _replay(self, told: ModelHistory) -> None:
        registry = self._registry
        model = registry.for_order(Order(model=told.spec, chains=told.chains))
        audits = [(signed, audit) for signed, audit in self._own_audits(told) if audit.model == model.name]
        audits = [pair for pair in audits if not registry.outcome(model.name, pair[1].change_id)]
        audits.sort(key=lambda pair: _place(pair[1]))
        if replacements := [pair for pair in audits if pair[1].action == Action.REPLACE]:
            model = self._take_generation(model, told, audits, replacements[-1])
            audits = [pair for pair in audits if not registry.outcome(model.name, pair[1].change_id)]
        elif model.trained and not model.seal and told.HasField("seal"):
            self._take_seal(model, told, told.seal, [audit for _, audit in audits])
        if model.version and model.version.number < told.number:
            # A snapshot of an earlier version holds people who have left. `Repairs` makes the next.
            model.snapshot = None
        registry.save(model)
        root = registry.lineage(model)[0]
        for signed, audit in _chained(model, audits) if model.trained else audits:
            retired, number = _place(audit)
            # A derived model never gets ahead of what is known of its trained model, and never goes back.
            if model.trained or retired or (root.seal is not None and number <= root.number):
                if model.trained or (retired, number) >= (model.retired, model.number):
                    registry.accept(model, signed)
                else:
                    registry.keep_outcome(signed)

    def _take_generation(
        self, model: AuditedModel, told: ModelHistory, audits: Sequence[_SignedAudit], last: _SignedAudit
    ) -> AuditedModel:
        """Start again from the last replacement, whose seal fixes the members, and return the model."""
        registry, (signed, audit), known = self._registry, last, self._registry.members_of(model.name)
        after = model.with_spec(told.spec, audit.findings[0])
        later = [each for _, each in audits if _place(each) > _place(audit)]
        if peek(audit.seal, Seal).generation != told.spec.generation:
            return model
        if not self._take_seal(after, told, audit.seal, later):
            return model
        after.snapshot = None
        registry.accept(after, signed)
        generations.end_adoption(registry, model, after.number)
        # The signed root shows that nobody else is in it, whoever the controller says that they are.
        verdict, former = audit.findings[0].verdict, {m.pseudonym: m for m in (*told.members, *known)}
        generations.add_former_members(registry, after, former.values(), verdict)
        generations.pass_on_spec(registry, after)
        for each, earlier in (pair for pair in audits if _place(pair[1]) <= _place(audit)):
            if earlier.action == Action.REPLACE:
                registry.forget(earlier.change_id)
            if not registry.outcome(model.name, earlier.change_id):
                registry.keep_outcome(each)
        return after

    def _take_seal(
        self, model: AuditedModel, told: ModelHistory, signed: Signed, audits: Sequence[Audited]
    ) -> bool:
        """Work back from today's members to those that were sealed. They must give the signed root."""
        seal = self._party.keyring.verify(signed, Seal, Role.AUDITOR)
        commitments = {member.pseudonym: member.commitment for member in told.members}
        for audit in reversed(audits):
            for leaf in audit.leaves:
                commitments[leaf.pseudonym] = leaf.commitment
                if audit.action == Action.JOIN:
                    del commitments[leaf.pseudonym]
        manifest = [Leaf(pseudonym=p, commitment=own) for p, own in sorted(commitments.items()) if own]
        model.last_verified.attested = seal.attested
        model.resolution = resolution_for(model.kind, seal.subjects, model.layout.design_width)
        if fits := (seal.model, seal.manifest) == (model.name, manifest_root(manifest)):
            model.seal = signed.SerializeToString()
            self._registry.set_members(model.name, manifest)
        return fits


def _place(audit: Audited) -> tuple[bool, int]:
    """Whether the audited version is a retirement, and its number."""
    version = peek(audit.version, Version)
    return version.retired, version.number


def _chained(model: AuditedModel, audits: Sequence[_SignedAudit]) -> Iterator[_SignedAudit]:
    """A trained model's audits as far as the next gap or replacement, and then any retirement."""
    changes = (pair for pair in audits if pair[1].action != Action.REPLACE)
    following = {peek(audit.version, Version).previous: (signed, audit) for signed, audit in changes}
    last = model.last_digest
    while last and last in following and not model.retired:
        yield (pair := following.pop(last))
        last = digest(pair[1].version)
    if audits and _place(audits[-1][1])[0] and not model.retired:
        yield audits[-1]
