from kmdr_service.data import moments
from kmdr_service.runtime import jit


def test_cached_machine_code_is_named_after_the_backends_source():
    """Or else an upgrade would load code, and class names, from the release before."""
    assert jit._SOURCE_DIGEST in moments._measure._cache._impl.filename_base
    assert moments._measure.py_func.__qualname__ == "_measure"
