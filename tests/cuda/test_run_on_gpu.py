"""The script for a GPU spends its minutes on what matters most, and says what it left."""

import pytest

from tests.cuda import run_on_gpu as script
from tests.support import ROOT


def test_it_fits_eight_minutes_and_begins_with_what_only_a_card_shows():
    assert script.IMPORT_SECONDS + script.TEST_SECONDS + script.BENCHMARK_SECONDS < 8 * 60
    names = [x.relative_to(ROOT / "tests").as_posix() for x in script.in_order([ROOT / "tests"])]
    assert names[:2] == ["cuda/test_gpu_settings.py", "cuda/test_reduce.py"]
    assert all(any(name.startswith(start) for name in names) for start in script.FIRST)
    assert not any(name.startswith("networks/") for name in names)


@pytest.mark.parametrize(("progress", "is_well"), [("", True), ("...", True), ("..F.", False)])
def test_running_out_of_time_is_reported_and_hides_no_failure(
    progress, is_well, capsys, monkeypatch
):
    first, second = script.in_order([ROOT / "tests"])[:2]
    outcomes = {first: (0, "3 passed in 1s"), second: (None, f"{progress}\nOut of time.")}
    monkeypatch.setattr(script, "run", lambda arguments, _: outcomes[arguments[-1]])
    assert script.run_tests(["cupy"], [first, second]) == is_well
    assert "not finished, on cupy: cuda/test_reduce.py\n" in capsys.readouterr().out
