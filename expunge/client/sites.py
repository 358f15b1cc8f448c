"""The operator's calls to a site that is a custodian. None returns a salt, or anyone's record or label."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from expunge import limits
from expunge import v1 as pb
from expunge.client.operator import OperatorClient
from expunge.features.schema import Schema
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.site_drafts.format import SiteDraft


class SiteCalls:
    """Calls one site with the operator's credential, and repeats a call whose reply was lost."""

    def __init__(self, client: OperatorClient, site: str) -> None:
        self._client, self._site, self._peer = client, site, client.peers.processor(site)

    def subjects(self, *, compare: bool = False) -> pb.SiteSubjects:
        """Everyone in the site's file, in its order. With `compare`, it says whose rows have changed."""
        found, page = pb.SiteSubjects(), pb.SubjectsRequest(compare=compare)
        while True:
            ask = partial(self._peer.bulk, lambda s: s.ListSubjects, page, pb.SiteSubjects, LONG_TIMEOUT)
            found.ClearField("next")
            found.MergeFrom(self._client.retry(ask))
            if not found.next:
                return found
            page.start = found.next

    def check(self, schema: Schema) -> None:
        """Raise `InputError` unless the site can encode its whole file, on the controller's terms."""
        asked = pb.CommitRequest(encoding=_encoding(schema))
        self._client.retry(
            partial(self._peer.bulk, lambda s: s.CommitRecords, asked, pb.Commitments, LONG_TIMEOUT)
        )

    def draft(
        self,
        skip: Iterable[str] = (),
        subjects: Iterable[str] | None = None,
        *,
        types: Mapping[str, str] | None = None,
        apart: bool = False,
        labels_only: bool = False,
    ) -> SiteDraft:
        """The site's draft, for `merge_drafts`. It counts only these `subjects`, if any are named.

        Say whether they are `apart` from those who will be trained on. The site drafts each column and its
        labels once, and then gives the same answer whoever is named. `types` is as in `draft_schema`.
        """
        asked = pb.DraftRequest(skip=skip, types=types, apart=apart, labels_only=labels_only)
        if subjects is not None:
            asked.subjects.CopyFrom(pb.SubjectIds(ids=subjects))
        ask = partial(self._peer.bulk, lambda s: s.DraftSchema, asked, pb.DraftReply, LONG_TIMEOUT)
        return SiteDraft.parse(self._client.retry(ask).draft.encode(), f"{self._site}'s answer")

    def correct(self, asked: pb.CorrectRequest) -> pb.Committed:
        """The site's commitment to the rows that its file now has for one of its subjects."""
        return self._client.retry(
            partial(self._peer.bulk, lambda s: s.CorrectRecords, asked, pb.Committed, LONG_TIMEOUT)
        )

    def encode_again(
        self, asked: pb.EncodeRequest, schema: Schema, labels: Iterable[str] = ()
    ) -> list[pb.Committed]:
        """For each pseudonym, the site's statement under a proposed schema. `labels` is as in `commit`."""
        asked.encoding.CopyFrom(_encoding(schema, labels))
        ask = partial(self._peer.bulk, lambda s: s.EncodeRecords, asked, pb.Commitments, LONG_TIMEOUT)
        return list(self._client.retry(ask).committed)

    def commit(
        self, schema: Schema, bindings: Sequence[pb.Binding], labels: Iterable[str] = ()
    ) -> list[pb.Committed]:
        """For each binding, the site's statement for `site_enrollee`, or why there is none.

        `labels` is how the classes are spelt at every site, where the schema does not list them.
        """
        encoding = _encoding(schema, labels)
        found = list[pb.Committed]()
        for start in range(0, len(bindings), limits.COMMITTED_SUBJECTS):
            asked = pb.CommitRequest(
                encoding=encoding, bindings=bindings[start : start + limits.COMMITTED_SUBJECTS]
            )
            ask = partial(self._peer.bulk, lambda s: s.CommitRecords, asked, pb.Commitments, LONG_TIMEOUT)
            found += self._client.retry(ask).committed
        return found


def _encoding(schema: Schema, labels: Iterable[str] = ()) -> pb.Encoding:
    return pb.Encoding(schema=schema.model_dump_json(exclude_none=True), labels=sorted(set(labels)))
