"""Services in threads whose sites have files of their own, driven with the library's clients alone."""

import csv
import shutil
from contextlib import contextmanager
from unittest import mock

import numpy as np

from expunge import v1 as pb
from expunge.client.kits import Kit
from expunge.client.sites import SiteCalls
from expunge.client.subject import later_than, site_enrollee, submission
from expunge.evidence import certificates, dsse
from expunge.evidence.signing import peek
from expunge_operator.plan import ModelPlan
from expunge_processor.config import ProcessorConfig, SiteData
from expunge_sim import harness
from expunge_sim.fleets.threads import ThreadFleet
from oracles import held_state
from simulations import bundled, scenario

SITES = ("north", "south")
COLUMNS = ("mean radius", "mean texture", "mean area", "worst area", "worst texture", "mean perimeter")
SCHEMA = {
    "classes": ["benign", "malignant"],
    "columns": [
        {"type": "number", "name": name, "low": 0, "high": 3000 if "area" in name else 200}
        for name in COLUMNS
    ],
}
# This person has a record at each site.
BOTH = "person-000"


def people(site, count=30):
    """A site's rows: an id, the cells and a label."""
    table, start = bundled("breast-cancer"), 100 * SITES.index(site)
    return [
        [f"person-{row:03}", *(table.records[row][name] for name in COLUMNS), table.labels[row]]
        for row in range(start, start + count)
    ]


class Sites:
    """The test's side: it writes the files, and keeps each subject's key as an operator would."""

    def __init__(self, client, rows):
        self.client, self.rows, self.kits = client, rows, {}
        self.schema = client.folder.schema

    def home(self, name):
        return self.client.folder.party(name)

    def calls(self, site):
        return SiteCalls(self.client, site)

    def write(self, site):
        write_file(self.home(site), site, self.rows[site])

    def ids(self):
        return list(dict.fromkeys(row[0] for rows in self.rows.values() for row in rows))

    def kit(self, subject):
        return self.kits.setdefault(subject, Kit.create(subject, [], []))

    def pseudonym(self, subject):
        return self.kit(subject).pseudonym

    def kit_file(self, site, subject):
        return self.home(site) / "kits" / f"{self.pseudonym(subject)}.json"

    def commit(self, site, subjects, *, again=False):
        kits = map(self.kit, subjects)
        bindings = [
            pb.Binding(id=kit.subject, pseudonym=kit.pseudonym, sequence=kit.enrolments or 1, again=again)
            for kit in kits
        ]
        return self.calls(site).commit(self.schema, bindings)

    def enrollees(self, subjects, purpose=None, *, again=False):
        """Signed for the next enrolment, once every site that has them has committed."""
        custodies = {subject: [] for subject in subjects}
        for kit in map(self.kit, subjects):
            kit.enrolments = later_than(kit.enrolments) if kit.enrolments else 1
        for site, rows in self.rows.items():
            own = [subject for subject in subjects if subject in {row[0] for row in rows}]
            for subject, answer in zip(own, self.commit(site, own, again=again), strict=True):
                assert not answer.refusal, answer.refusal
                custodies[subject].append(answer.custody)
        consent = pb.Consent(
            purpose=purpose or self.client.folder.scenario.purposes[0].name, notice_version="1"
        )
        return [site_enrollee(self.kit(subject), custodies[subject], [consent]) for subject in subjects]

    def enrol(self, subjects=None, purpose=None, *, again=False):
        enrollees = self.enrollees(subjects or self.ids(), purpose, again=again)
        return self.client.as_subject.enrol(pb.EnrolRequest(enrollees=enrollees))

    def train(self, name="model", **plan):
        self.client.create_model(ModelPlan(name=name, **plan))
        self.client.settle()
        return self.client.model(name)

    def set_up(self, subjects=None, **plan):
        self.enrol(subjects)
        assert (model := self.train(**plan)).state == "serving", model.reason
        return self.client.delete_records()

    def ask(self, subject, opening=None, purposes=()):
        kit = self.kit(subject)
        made = submission(self.client.peers.directory, kit.signer, kit.pseudonym, opening, purposes=purposes)
        return self.client.as_subject.ask(lambda stub: stub.RequestErasure, made).request_id

    def outcome(self, request_id):
        self.client.settle()
        return self.client.request(request_id)

    def erase(self, subject, opening=None, purposes=()):
        return self.outcome(self.ask(subject, opening, purposes))

    def encoded(self, subjects):
        """The features and labels of all their rows, straight from the test's own copy."""
        rows = [row for rows in self.rows.values() for row in rows if row[0] in subjects]
        cells = [dict(zip(COLUMNS, row[1:-1], strict=True)) for row in rows]
        return self.schema.encode(cells), np.array([row[-1] for row in rows])

    def assert_trained_on(self, subjects, model="model"):
        """The holder's sums are, byte for byte, those of these subjects' rows pooled."""
        encoded, labels = self.encoded(subjects)
        features = np.column_stack([encoded.astype(np.int64), np.full(len(encoded), 1024)])
        targets = (labels[:, None] == np.unique(labels)).astype(np.int64)
        gram = (features.T @ features)[np.tril_indices(features.shape[1])]
        wanted = {"gram": gram, "moments": features.T @ targets, "counts": targets.sum(axis=0)}
        held = held_state(self.client, model).arrays
        assert {n: a.tobytes() for n, a in held.items()} == {
            n: a.astype(float).tobytes() for n, a in wanted.items()
        }

    def without(self, *subjects):
        return [subject for subject in self.ids() if subject not in subjects]

    @contextmanager
    def down(self, name):
        self.client.fleet.stop(name)
        with mock.patch.object(self.client, "retry_seconds", lambda: 0):
            yield
        self.client.fleet.start(name)

    def back_up(self, name):
        with self.down(name):
            shutil.copytree(self.home(name), self.client.folder.path.parent / f"backup of {name}")

    def restore(self, *names, only="*"):
        """Put back the whole folders, or the files that match `only`."""
        self.client.fleet.stop(*names)
        for name in names:
            for path in self.home(name).glob(only):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            for path in (self.client.folder.path.parent / f"backup of {name}").glob(only):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, self.home(name) / path.name)
        self.client.fleet.start(*names)


def write_file(home, site, rows):
    """The second site has its columns in another order and case, and its labels in capitals."""
    lines = [["id", *COLUMNS, "label"], *rows]
    if site == SITES[1]:
        lines = [[cell.upper() for cell in line[:0:-1]] + [line[0]] for line in lines]
    with (home / "people.csv").open("w", newline="") as file:
        csv.writer(file).writerows(lines)


def destruction_of(request):
    """The controller's statement in a request's certificate."""
    return peek(
        certificates.erasure_in(dsse.Envelope.model_validate_json(request.certificate)).destruction,
        pb.Destruction,
    )


@contextmanager
def custodians(folder, *, both=True, rows=None, data=None, **settings):
    """Two sites with grants and 30 people each, and `lead`, which has no file. Nobody is enrolled."""
    rows = rows or {site: people(site) for site in SITES}
    if both:
        rows[SITES[1]][0][0] = BOTH
    site_data = SiteData(
        **{"path": "people.csv", "label": "label", "subject": "id", "kits": "kits"} | (data or {})
    )

    class Fleet(ThreadFleet):
        def __init__(self, run):
            super().__init__(run)
            for site in SITES:
                path = run.party(site) / "party.toml"
                path.write_text(ProcessorConfig.load(path).model_copy(update={"data": site_data}).toml())
                write_file(run.party(site), site, rows[site])

    plan = scenario(**{"processors": ("lead", *SITES), "schema": SCHEMA} | settings)
    with harness.running(plan, folder / "run", table=bundled("breast-cancer"), fleet=Fleet) as session:
        for grant in plan.all_grants():
            session.client.grant(grant)
        yield Sites(session.client, rows)
