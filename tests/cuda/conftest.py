import pytest


@pytest.fixture
def launches(backend, monkeypatch):
    """The source of each kernel that the CUDA engine launches during the test, checks apart."""
    from xpmetrics._engines import cuda
    from xpmetrics._stages.lowering import EXECUTABLES

    seen, launcher = [], cuda.launcher

    def recording(program, backend):
        filled, launch, needs_scratch = launcher(program, backend)
        if not program.equations:
            return filled, launch, needs_scratch
        sources = [each.kernel.source for each in program.launches]
        return filled, lambda *given: (seen.extend(sources), launch(*given)), needs_scratch

    monkeypatch.setattr(cuda, "launcher", recording)
    EXECUTABLES.clear()
    yield seen
    EXECUTABLES.clear()


@pytest.fixture
def check_against_portable(backend, engine, launches, monkeypatch):
    """Checks that a call runs `kernel`, and that its dict of scores is the portable engine's."""

    def check(call, kernel="read_parts", **closeness):
        launches.clear()
        fused = call()
        assert any(f"::{kernel})" in source for source in launches)
        with monkeypatch.context() as patch:
            patch.setenv("XPMETRICS_ENGINE", "portable")
            portable = call()
        for name, score in portable.items():
            right = backend.to_numpy(score)
            backend.assert_close(fused[name], right, dtype=right.dtype.name, **closeness)
        return fused

    return check
