import errno
import pickle

import pytest

from worldclone import InputError
from worldclone.data.errors import check_choice
from worldclone.data.files import atomic, make_folder, refuse_existing, user_path


def test_a_file_appears_only_when_it_is_whole(tmp_path):
    path = tmp_path / "new" / "file.txt"
    with atomic(path) as scratch:
        scratch.write_text("whole")
        assert not path.exists()
    assert [file.read_text() for file in path.parent.iterdir()] == ["whole"]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "full"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_keeps_the_old_file_and_no_scratch(tmp_path, failure, raised):
    def write_half():
        with atomic(tmp_path / "file.txt") as scratch:
            scratch.write_text("half")
            raise failure

    (tmp_path / "file.txt").write_text("old")
    with pytest.raises(raised):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_only_nothing_or_an_empty_folder_may_be_written_over(tmp_path):
    refuse_existing(tmp_path)
    refuse_existing(tmp_path / "file")
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file"):
        with pytest.raises(InputError, match="already exists"):
            refuse_existing(path)
    with pytest.raises(InputError, match="cannot be written"):
        make_folder(tmp_path / "file" / "folder")


def test_an_error_names_source_cause_and_fix_also_from_a_worker_process():
    with pytest.raises(InputError) as caught:
        check_choice("method", "grvm", ["vae", "grwm"])
    arrived = pickle.loads(pickle.dumps(caught.value))
    assert str(arrived) == "method: 'grvm' is unknown. Did you mean grwm? Choose from vae, grwm."


def test_a_tilde_is_read_as_a_shell_reads_it(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert user_path("~/x") == tmp_path / "x"
    assert str(user_path("~nosuchuser/x")) == "~nosuchuser/x"
