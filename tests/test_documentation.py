"""Links in the manual, and references to it from other files, must resolve."""

import re
from pathlib import Path

import pytest

PROJECT_DIRECTORY = Path(__file__).parents[1]
PAGE_PATHS = sorted([*PROJECT_DIRECTORY.glob("*.md"), *PROJECT_DIRECTORY.glob("docs/*.md")])
SOURCE_DIRECTORY_NAMES = ("wearable", "models", "export", "benchmarks", "scripts", "tests")
TEXT_SUFFIXES = ("", ".py", ".toml", ".po")


def read_prose(page_path):
    return re.sub(r"(?s)```.*?```", "", page_path.read_text(encoding="utf-8"))


def list_anchors(page_path):
    headings = re.findall(r"(?m)^#+ (.+)", read_prose(page_path))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(link, source_path):
    relative_path, _, anchor = link.partition("#")
    target_path = source_path.parent / relative_path if relative_path else source_path
    return target_path.exists() and (not anchor or anchor in list_anchors(target_path))


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_and_anchors_resolve(page_path):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page_path))
    assert [link for link in links if not is_valid_link(link, page_path)] == []


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_quoted_source_paths_exist(page_path):
    quoted_paths = re.findall(rf"`((?:{'|'.join(SOURCE_DIRECTORY_NAMES)})/[\w./-]*)`", read_prose(page_path))
    assert [path for path in quoted_paths if not (PROJECT_DIRECTORY / path).exists()] == []


def test_readme_links_to_every_page():
    readme = read_prose(PROJECT_DIRECTORY / "README.md")
    assert [path.name for path in PROJECT_DIRECTORY.glob("docs/*.md") if f"(docs/{path.name})" not in readme] == []


def test_references_from_source_files_resolve():
    references = [
        (str(path), link)
        for name in SOURCE_DIRECTORY_NAMES
        for path in (PROJECT_DIRECTORY / name).rglob("*")
        if path.is_file() and path.suffix in TEXT_SUFFIXES
        for link in re.findall(r"\bdocs/[\w-]+\.\w+(?:#[\w-]+)?", path.read_text(encoding="utf-8"))
    ]
    assert references
    assert [(path, link) for path, link in references if not is_valid_link(link, PROJECT_DIRECTORY / "README.md")] == []
