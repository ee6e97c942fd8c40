from hypothesis import given
from hypothesis import strategies as st

from keepline.protocol.fleet import CommandResult
from keepline.supervisor.jobs.fleet.report import Report


@given(st.lists(st.text("a한", max_size=40), max_size=12), st.integers(1, 300))
def test_outputs_are_cut_only_when_together_they_pass_max_bytes(outputs, max_bytes):
    report = Report(max_bytes)
    for place, output in enumerate(outputs):
        report.add((place, 0), CommandResult("r", "show", "done", output))
    kept = [result.output for result in report.results()]
    assert all(whole.startswith(part) for whole, part in zip(outputs, kept, strict=True))
    assert len("".join(kept).encode()) <= max_bytes
    assert report.is_truncated == (len("".join(outputs).encode()) > max_bytes)


def test_a_failure_is_the_last_to_be_left_out():
    report = Report(100)
    for place in range(5000):
        report.add((place, 0), CommandResult(f"r{place}", "show", "failed" if place == 4999 else "done"))
    results = report.results()
    assert report.is_truncated and len(results) < 1000 and results[-1].device == "r4999"
