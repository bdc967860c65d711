import socket

import pytest

from formcast import LimitError
from tests.files.documents import samples


def test_a_page_has_its_paragraphs_and_its_table(read):
    lines = list(filter(None, read("a.html", samples.page()).split("\n")))
    rows = ["\t".join(row).rstrip() for row in samples.TABLE]
    assert lines[:9] == [samples.TITLE, *samples.PROSE, *rows]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "one\n  t<b>w</b>o &amp; <i>three</i> <br> four<br><br>five",
            "one two & three\nfour\n\nfive",
        ),
        ("<div>a</div><div><p>b</p></div>c", "a\n\nb\n\nc"),
        ("<title>t</title><style>p{}</style><script>x</script><!-- c -->a", "a"),
        ("<p hidden>x</p><p style='display: none'>x<b>x</b></p>a", "a"),
        ("<pre>a  b\n  c</pre>", "a  b\n  c"),
        ("<ol start=3><li><p>a</p><li>b<ul><li>c</ul></ol>", "3. a\n\n4. b\n- c"),
        ("Name <input value=Bo><input type=hidden value=x>", "Name Bo"),
        (
            "<table><tr><td rowspan=2>a<td>b<br>c<tr><td>d<tr><td colspan=2>e<td>f",
            "a\tb c\n\td\ne\t\tf",
        ),
        (
            "<table><tr><td>Menu<td><p>Dear Bo<table><tr><td>a<td>1<tr><td>b<td>2</table></table>",
            "Menu\nDear Bo\n\na\t1\nb\t2",
        ),
        ("<td>a</td><td>b</td>", "a\tb"),
        ("<font>" * 3000 + "deep", "deep"),
        (" ", ""),
    ],
    ids=range(12),
)
def test_markup_is_laid_out_as_text(read, html, text):
    assert read("a.html", html) == text


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [("iso-8859-2", "iso-8859-2"), ("iso-8859-1", "utf-8"), ("utf-8", "utf-16"), ("", "cp1250")],
)
def test_a_page_is_read_in_the_encoding_that_it_has(read, declared, encoding):
    text = "Zásilka přišla poškozená, prosím o výměnu"
    assert read("a.html", f"<meta charset='{declared}'><p>{text}".encode(encoding)) == text


def test_nothing_that_a_page_names_is_opened(read, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url, path = f"http://127.0.0.1:{server.getsockname()[1]}/", tmp_path / "secret.txt"
        page = f'<!DOCTYPE html SYSTEM "{url}" [<!ENTITY s SYSTEM "{path.as_uri()}">]>'
        text = read("a.html", f'{page}<img src="{url}"><iframe src="{path}"></iframe>Hello &s;')
        assert ("Hello" in text, "secret" in text) == (True, False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_tables_too_deep_within_each_other_are_refused(read):
    with pytest.raises(LimitError, match="nested over 200"):
        read("a.html", "<table><tr><td>" * 300)


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<del>100</del><ins>80</ins>", "~~100~~80"),
        ('<b style="text-decoration: line-through">100</b> 80', "~~100~~ 80"),
        ("$19<sup><b>99</b></sup>", "$19⁹⁹"),
        ('<div style="display:flex"><span>2</span><span>12.50</span></div>', "2 12.50"),
        ('<p class="d-flex w-100"><b>2</b><b>12<i>.50</i></b>', "2 12.50"),
        ('2<span style="float: right">12.50</span>', "2 12.50"),
    ],
)
def test_numbers_that_are_shown_apart_do_not_run_together(read, markup, text):
    assert read("a.html", markup) == text
