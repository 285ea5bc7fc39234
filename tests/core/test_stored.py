import numpy as np
import pytest

from saferl.core import array_file
from saferl.core.array_file import reading_arrays, save_arrays
from saferl.core.errors import SafeRLError
from saferl.core.stored import replacing


def load(path):
    with reading_arrays(path, "a table", 1) as arrays:
        return arrays["values"].tolist()


def test_an_archive_with_any_byte_changed_or_cut_is_refused_or_read_rightly(tmp_path):
    save_arrays(path := tmp_path / "table", 1, {"values": np.arange(3)})
    whole, refusals = path.read_bytes(), 0
    assert load(path) == [0, 1, 2]
    for place, byte in enumerate(whole):
        for content in (whole[:place], whole[:place] + bytes([byte ^ 0xFF]) + whole[place + 1 :]):
            path.write_bytes(content)
            try:
                assert load(path) == [0, 1, 2]
            except SafeRLError:
                refusals += 1
    assert refusals > len(whole)


def test_pickles_other_versions_and_oversized_archives_are_refused(tmp_path, monkeypatch):
    np.savez(path := tmp_path / "table.npz", format=1, values=np.array([{}]))
    with pytest.raises(SafeRLError, match="not a table saved by saferl"):
        load(path)
    save_arrays(path, 2, {"values": np.zeros(1000)})
    with pytest.raises(SafeRLError, match="has format 2"):
        load(path)
    monkeypatch.setattr(array_file, "MAX_UNPACKED_BYTES", 4000)
    with pytest.raises(SafeRLError, match="unpacks to over"):
        load(path)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    with replacing(path := tmp_path / "new" / "file") as draft:
        draft.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("file", "old")]
