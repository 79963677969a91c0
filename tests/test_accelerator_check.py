"""How `make accelerator-check` judges. CI runs the check itself."""

import numpy as np

from benchmarks.accelerator.rows import FAILED, Row, accuracy
from benchmarks.accelerator.running import collect, rows_of
from benchmarks.programs import Work, work_of


def test_a_wrong_result_fails_and_so_does_nan():
    verdicts = [accuracy("", [value], np.ones(1), -40).verdict for value in (1.009, 1.011, np.nan)]
    assert verdicts == ["passed", FAILED, FAILED]


def test_a_missing_package_is_named_and_any_other_error_fails():
    def needs_a_package():
        yield Row("first")
        import no_such_package.part  # noqa: F401

    def breaks():
        yield 1 / 0

    first, second = rows_of("check", needs_a_package)
    assert (first.name, second.verdict) == ("first", "skipped: it needs the package no_such_package")
    assert list(rows_of("check", breaks)) == [Row("check", "ZeroDivisionError: division by zero", "", FAILED)]


def test_running_out_of_time_may_skip_a_timing_but_never_an_accuracy(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _, rows = collect(["Beamformers", "vbeam"], seconds=0)
    assert [(row.result, row.verdict) for row in rows] == [
        ("Out of time", FAILED),
        ("Out of time", "skipped"),
    ]


def test_a_compiled_programs_work_is_counted_for_each_trip_and_each_recomputation():
    text = """
%fused (p: f32[10]) -> f32[10] {
  %p = f32[10]{0} parameter(0)
  %root = f32[10]{0} sqrt(%p)
  %wide = f32[4,10]{1,0} broadcast(%root), dimensions={1}
  %zero = f32[] constant(0)
  ROOT %sum = f32[10]{0} reduce(%wide, %zero), dimensions={0}, to_apply=%add
}
%body (x: f32[10]) -> f32[10] {
  %x = f32[10]{0} parameter(0)
  ROOT %kernel = f32[10]{0} fusion(%x), kind=kLoop, calls=%fused
}
ENTRY %main.1 (y: f32[10]) -> f32[10] {
  %y = f32[10]{0} parameter(0)
  %known = f32[10]{0} while(%y), condition=%c, body=%body, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %unknown = f32[10]{0} while(%known), condition=%c, body=%body
}
"""
    assert work_of(text) == Work(launches=4, bytes=4 * 80, operations=4 * (40 * 8 + 40), host_waits=1)
