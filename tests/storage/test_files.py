import codecs
import io
import os

import pytest

from specchat.errors import UserError
from specchat.storage.files import SIZE_LIMIT, read_file, read_piped

TEXT = "# café “quoted”\nx = 1\n"
FORMS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (b"", "utf-16-le"),
    (b"", "cp1252"),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("mark", "encoding"), FORMS)
def test_a_file_reads_clean_and_is_written_as_it_was_saved(tmp_path, mark, encoding, newline):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    path = tmp_path / "a.py"
    path.write_bytes(saved(TEXT))
    assert read_file(path).text == read_piped(io.BytesIO(saved(TEXT))) == TEXT
    read_file(path).rewrite(TEXT + "y = 'é'\n")
    assert path.read_bytes() == saved(TEXT + "y = 'é'\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\x1b[31mERROR\x1b[0m déjà vu\a\n" * 3, "utf-8"),
        ("\x1b[31mERROR\x1b[0m\n" * 3, "ascii"),
        ("\x1b[31mERROR\x1b[0m\n" * 3, "utf-16"),
        ("BMI = 22  # It starts as a bitmap does.\n", "utf-8"),
        ("# Привет, это простой пример\n", "cp1251"),
        ("x = 1\n" * 50_000 + "# café “late”\n", "cp1252"),
        (TEXT, "utf-32"),
    ],
    ids=range(7),
)
def test_text_that_is_easily_mistaken_is_read(text, encoding):
    assert read_piped(io.BytesIO(text.encode(encoding))) == text


def test_plain_ascii_takes_new_text_as_utf_8(tmp_path):
    (path := tmp_path / "a").write_bytes(b"\x1b[1ma\f\n")
    read_file(path).rewrite("你\n")
    assert path.read_bytes() == "你\n".encode()


@pytest.mark.parametrize(
    ("line", "encoding"), [(b"caf\xc3\xa9 \xff", "utf-8"), (b"\x87\x90", "cp932")]
)
def test_unchanged_lines_keep_bytes_that_do_not_survive_decoding(tmp_path, line, encoding):
    (path := tmp_path / "a").write_bytes(line + b"\nold\n")
    file = read_file(path, encoding)
    file.rewrite(file.text.replace("old", "new"))
    assert path.read_bytes() == line + b"\nnew\n"


def test_unchanged_lines_keep_their_own_ends(tmp_path):
    (path := tmp_path / "a").write_bytes(b"a\r\nb\nc\r\n")
    read_file(path).rewrite("a\nb\nnew\nc\n")
    assert path.read_bytes() == b"a\r\nb\nnew\r\nc\r\n"


def test_a_write_keeps_the_mode_and_the_link(tmp_path):
    real, link = tmp_path / "real.sh", tmp_path / "link.sh"
    real.write_text("old")
    real.chmod(0o750)
    link.symlink_to(real)
    read_file(link).rewrite("new")
    assert link.is_symlink() and real.read_text() == "new"
    assert real.stat().st_mode & 0o777 == 0o750


def test_a_write_that_is_refused_leaves_the_file_and_no_scrap(tmp_path):
    (path := tmp_path / "a").write_bytes(b"caf\xe9")
    file = read_file(path)
    with pytest.raises(UserError, match="cp1252, which has no '你'"):
        file.rewrite("你")
    path.write_text("theirs")
    with pytest.raises(UserError, match="changed meanwhile"):
        file.rewrite("ours")
    assert path.read_text() == "theirs" and not list(tmp_path.glob(".*"))


def test_binary_input_is_refused_by_name(tmp_path):
    (path := tmp_path / "logo.png").write_bytes(
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256))
    )
    with pytest.raises(UserError, match=r"logo\.png is an image"):
        read_file(path)
    path.write_bytes(b"\x7fELF" + bytes(range(256)))
    with pytest.raises(UserError, match=r"logo\.png is binary"):
        read_file(path)


def test_input_over_the_limit_is_refused_without_reading_it_all():
    stream = io.BytesIO(b"a" * 2 * SIZE_LIMIT)
    with pytest.raises(UserError, match="over the limit of 8 MiB"):
        read_piped(stream)
    assert stream.tell() == SIZE_LIMIT + 1


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="Python has them only on Linux.")
def test_a_write_keeps_extended_attributes_and_moves_the_time(tmp_path):
    (path := tmp_path / "a").write_text("old")
    os.setxattr(path, "user.tag", b"mine")
    os.utime(path, (1, 1))
    read_file(path).rewrite("new")
    assert os.getxattr(path, "user.tag") == b"mine" and path.stat().st_mtime > 1
