from bearing.inference.findings import FindingCode
from bearing.inference.messages import MESSAGES


def test_every_finding_code_has_a_message():
    assert MESSAGES.keys() == set(FindingCode)
