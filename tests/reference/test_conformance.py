from support.conforming import conformance


def test_the_reference_conforms():
    """Rung 2 would only compare it with itself. The others have integers and cleartext."""
    report = conformance("reference", "-k", "not (test_2 or test_4)").stdout
    assert "reference passes" in report
    assert "leaves to another backend" not in report
