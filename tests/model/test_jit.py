import logging

from numba.core import caching

from mahalo.model import jit


def test_code_is_compiled_although_no_folder_can_keep_it(monkeypatch, caplog):
    def refuse(_):
        raise OSError("Read-only file system")

    def advance(number):
        return number + 1

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    advance.__qualname__ = "advance"
    with caplog.at_level(logging.WARNING):
        assert jit.entry(advance)(1) == 2
    assert "at every start, until NUMBA_CACHE_DIR is writable" in caplog.text
