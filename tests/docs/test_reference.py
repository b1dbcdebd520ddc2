"""The reference covers every public name, and the limits on its page are those of the code."""

import re
from importlib import import_module
from inspect import ismodule

import pytest

import probmech as pb
from tests.docs.pages import ROOT


def public_names(package):
    for name in package.__all__:
        value = getattr(package, name)
        if ismodule(value):
            yield from public_names(value)
        else:
            yield f"{package.__name__}.{name}", value


def read(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def test_every_public_name_has_a_docstring_with_an_example():
    assert [name for name, value in public_names(pb) if ">>> " not in (value.__doc__ or "")] == []


def test_the_reference_lists_each_public_name_once():
    listed = re.findall(r"^::: (\S+)$", read("api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(name for name, _ in public_names(pb))


def number(text):
    """Read 10,000, 10⁸ or 2²⁸."""
    base, power = re.match(r"([\d,]+)([⁻⁰¹²³⁴⁵⁶⁷⁸⁹]*)", text).groups()
    power = power.translate(str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789"))
    return int(base.replace(",", "")) ** int(power or 1)


LIMITS = re.findall(r"\| ([^|]+) <!-- ([\w.]+)\.(\w+) --> \|", read("limits.md"))


@pytest.mark.parametrize(("stated", "module", "constant"), LIMITS)
def test_a_stated_limit_is_that_of_the_code(stated, module, constant):
    assert number(stated) == pytest.approx(getattr(import_module(f"probmech.{module}"), constant))


def test_no_marked_limit_is_passed_over():
    assert len(LIMITS) == read("limits.md").count("<!--") > 0


def test_the_architecture_names_every_package_and_nothing_that_is_gone():
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", read("architecture.md"))) - {"probmech/"}
    assert [path for path in named if not (ROOT / "probmech" / path).exists()] == []
    assert {f"{path.parent.name}/" for path in ROOT.glob("probmech/*/__init__.py")} <= named


def test_the_version_is_that_of_the_changelog():
    changes = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.findall(r"^## (.+)", changes, re.MULTILINE)[0] == pb.__version__
