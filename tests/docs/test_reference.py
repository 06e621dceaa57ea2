"""The API reference has every public name, and each of them documents its own arguments."""

import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import griffe
import pytest

import matchless

ROOT = Path(__file__).parents[2]
ENTRY = re.compile(r"^::: (\S+)(?:\n +options:\n +members: \[(.*)\])?", re.MULTILINE)
ENTRIES = {
    found[1]: found[2]
    for page in sorted(ROOT.glob("docs/api/*.md"))
    for found in ENTRY.finditer(page.read_text("utf-8"))
}
PACKAGES = "study linkage permutation quadratic shapes similarity ordering ordering.vqa automata"
# Only the library builds these, so their constructors are not public. The same holds for any class
# that documents its attributes and no arguments.
BUILT_BY_US = {"InputError", "Matchings", "Plans", "SampledPermutation"}


@pytest.fixture(scope="module")
def source():
    """The source as the site's generator sees it."""
    return griffe.load("matchless", search_paths=[ROOT / "src"]).modules_collection


def shown(thing, members=None):
    """Yield the functions and classes that an entry puts on its page."""
    if thing.is_module:
        for member in thing.members.values():
            if member.is_public and not member.is_module:
                yield from shown(member)
    elif thing.is_function or thing.is_class:
        yield thing
        if thing.is_class:
            names = thing.members if members is None else re.findall(r"\w+", members)
            methods = [thing[name] for name in names if not name.startswith("_")]
            yield from (method for method in methods if method.is_function and method.docstring)


def documented(kind, *things):
    sections = [
        section
        for thing in things
        if thing and thing.docstring
        for section in thing.docstring.parse("google", warnings=False)
    ]
    return {item.name.lstrip("*") for s in sections if s.kind.value == kind for item in s.value}


def faults(thing):
    """Return the arguments that are not documented, or are documented and do not exist."""
    if not thing.docstring:
        return {"a docstring"}
    named = documented("parameters", thing, thing.members.get("__init__"))
    is_result = thing.name in BUILT_BY_US or documented("attributes", thing)
    if thing.is_class and is_result and not named:
        return set()
    return named ^ {each.name for each in thing.parameters} - {"self", "cls"}


@pytest.mark.parametrize("entry", ENTRIES)
def test_each_entry_documents_its_own_arguments(entry, source):
    found = {thing.path: faults(thing) for thing in shown(source[entry], ENTRIES[entry])}
    assert {path: sorted(names) for path, names in found.items() if names} == {}


def test_the_reference_has_every_exported_name():
    packages = [import_module(f"matchless.{name}") for name in PACKAGES.split()]
    exported = [f"{package.__name__}.{name}" for package in packages for name in package.__all__]
    exported += [f"matchless.{name}" for name in matchless._HOMES]
    entries = [resolve_name(entry) for entry in ENTRIES]
    listed = entries + [getattr(e, name) for e in entries for name in getattr(e, "__all__", ())]
    assert [path for path in exported if resolve_name(path) not in listed] == []
