import pytest


@pytest.fixture
def launches(monkeypatch):
    """The name and source of each kernel that the CUDA engine launches during the test."""
    from xpmetrics._engines.cuda import driver

    seen, find = [], driver._function

    def recorded(source, name, index):
        seen.append((name, source))
        return find(source, name, index)

    monkeypatch.setattr(driver, "_function", recorded)
    return seen


@pytest.fixture
def check_against_portable(backend, engine, launches, monkeypatch):
    """Checks that a call runs `kernel`, and that its dict of scores is the portable engine's."""

    def check(call, kernel="read_parts", **closeness):
        launches.clear()
        fused = call()
        assert kernel in dict(launches)
        with monkeypatch.context() as patch:
            patch.setenv("XPMETRICS_ENGINE", "portable")
            portable = call()
        for name, score in portable.items():
            right = backend.to_numpy(score)
            backend.assert_close(fused[name], right, dtype=right.dtype.name, **closeness)
        return fused

    return check
