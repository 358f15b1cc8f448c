"""Many claims in one call."""

from expunge.evidence.certificates import CertificateFile
from expunge.v1 import Claim, Destruction, ErasureRequest
from simulations import trained


def test_each_claim_of_a_batch_gets_its_own_answer_and_a_repeat_is_logged_once(tmp_path):
    with trained(tmp_path / "run") as client:
        first, second = client.population.members[:2]
        gone, inside = client.erase(first).pseudonym, client.pseudonym(second)
        signer = client.fleet.servers["controller"].party.signer
        auditor = client.fleet.servers["auditor"].servicer

        def claim(letter, pseudonym, about=None):
            request = ErasureRequest(request_id=letter * 32, pseudonym=pseudonym, ground="unlawful")
            done = Destruction(scope=(about or letter) * 32)
            return Claim(request=signer.sign(request), destruction=signer.sign(done))

        claims = [
            claim("a", gone, "e"),
            claim("b", gone),
            claim("c", inside),
            claim("d", gone),
            claim("b", gone),
        ]
        replies = auditor.certification.certify(claims)
        assert "another request" in replies[0].refusal
        assert "still holds the subject" in replies[2].refusal
        places = [r.json and CertificateFile.model_validate_json(r.json).log.index for r in replies]
        assert (places, auditor.log.size()) == (["", 1, "", 2, 1], 3)
