"""Every example in the README and the manual runs, and prints what its page says."""

import doctest

import pytest

from tests.docs.pages import PAGES, examples, name

LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run(page, capsys):
    # As in a script, so that its functions travel to worker processes by value.
    namespace = {"__name__": "__main__"}
    for line, code, output in examples(page):
        # The padding makes tracebacks and `inspect` point at the page's own lines.
        exec(compile("\n" * line + code, page, "exec"), namespace)
        printed = capsys.readouterr().out
        if output is not None:
            matches = doctest.OutputChecker().check_output(output, printed, LOOSELY)
            assert matches, f"{page.name}, line {line}, prints:\n{printed}"


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_the_examples_of(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run(page, capsys)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_example_is_passed_over(page):
    assert len(examples(page)) == page.read_text(encoding="utf-8").count("```py")


def test_a_page_that_shows_the_wrong_output_fails(tmp_path, capsys):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n```python\nprint(x)\n```\n\n```text\n2\n```\n")
    with pytest.raises(AssertionError, match="line 5, prints:"):
        run(page, capsys)
