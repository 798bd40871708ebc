import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlrepro.errors import UserError
from vlrepro.io.textfiles import is_damaged, read_json_lines, read_lines, stream_lines

LINE = st.text(st.characters(categories=["L", "N", "P", "So"]), min_size=1)


@given(
    st.lists(LINE, min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_lines_read_alike_however_they_were_saved(tmp_path_factory, lines, encoding, end, closed):
    path = tmp_path_factory.mktemp("text") / "file.txt"
    path.write_bytes((end.join(lines) + end * closed).encode(encoding))
    assert list(read_lines(path)) == list(enumerate(lines, start=1))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_files_without_a_mark(tmp_path, encoding):
    (tmp_path / "file").write_bytes("piñata\r\n\r\n woman’s hat ".encode(encoding))
    assert list(read_lines(tmp_path / "file")) == [(1, "piñata"), (3, "woman’s hat")]


@pytest.mark.parametrize("content", [b"\x89PNG\0\0\0\0\xff", "é ".encode() + b"\xe9"])
def test_what_is_not_text_is_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UserError, match="Save it as UTF-8"):
        list(read_lines(tmp_path / "file"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("un café", "cp1252"),
        ("żółte koło", "cp1250"),
        ("sarı köpek ağacı", "cp1254"),
        ("crème brûlée", "mac_roman"),
        ("рыжий кот", "cp1251"),
        ("一只黄色的猫", "gbk"),
        ("茶色の猫", "shift_jis"),
    ],
)
def test_what_is_not_unicode_is_never_guessed(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    with pytest.raises(UserError, match=r"file, line 1 .* Save it as UTF-8\.$"):
        list(read_lines(tmp_path / "file"))
    with pytest.raises(UserError, match=r"file, line 1 .* data\.encoding: probably cp1252"):
        list(read_lines(tmp_path / "file", None))
    assert list(read_lines(tmp_path / "file", encoding)) == [(1, text)]
    (tmp_path / "file").write_bytes(text.encode())
    assert list(read_lines(tmp_path / "file", encoding)) == [(1, text)]


def test_the_whole_file_decides_whether_it_is_utf8(tmp_path):
    (tmp_path / "file").write_bytes(("猫\n" + "plain\n" * 200_000 + "一只狗").encode("gbk"))
    first, *_, last = stream_lines(tmp_path / "file", "gbk")
    assert (first, last) == ("猫", "一只狗")  # the first line alone is UTF-8 for "è"
    with pytest.raises(UserError, match="line 200002"):
        list(stream_lines(tmp_path / "file", None))


@pytest.mark.parametrize(("mark", "encoding"), [("\ufeff", None), ("", "utf-8")])
def test_in_declared_utf8_a_damaged_byte_spoils_only_its_line(tmp_path, mark, encoding):
    (tmp_path / "file").write_bytes(f"{mark}é\n".encode() + b"\xe9\n" + "ü\n".encode())
    assert list(map(is_damaged, stream_lines(tmp_path / "file", encoding))) == [False, True, False]


def test_gzip_is_read_and_a_cut_one_is_named(tmp_path):
    content = gzip.compress("é\n".encode() * 999)
    (tmp_path / "file").write_bytes(content)
    assert list(stream_lines(tmp_path / "file")) == ["é"] * 999
    (tmp_path / "file").write_bytes(content[:-9])
    with pytest.raises(UserError, match="incomplete gzip"):
        list(stream_lines(tmp_path / "file"))


@pytest.mark.parametrize("line", ["{'a': 1}", "[1]", '{"a": 1},'])
def test_a_bad_json_line_is_named(tmp_path, line):
    (tmp_path / "rows.jsonl").write_text(f"{{}}\n\n{line}\n")
    with pytest.raises(UserError, match=r"rows\.jsonl, line 3"):
        list(read_json_lines(tmp_path / "rows.jsonl"))
