"""The docs are run, so that they stay true.

A page runs from top to bottom in an empty folder. `sh` and `python` blocks run, unless marked `no-run`: then only
their commands and flags, or their syntax, are checked. A `toml` block must be a valid config. A block marked
`file=NAME` is saved under that name.
"""

import doctest
import os
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import click
import pytest

from mahalo import Config
from mahalo.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SHELLS = ("sh", "bash", "shell")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Block(NamedTuple):
    language: str
    marks: list[str]
    text: str


def blocks(page):
    for _, info, text in FENCE.findall(page.read_text(encoding="utf-8")):
        language, *marks = info.split() or ["text"]
        yield Block(language, marks, textwrap.dedent(text))


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def run_page(page, folder):
    """Runs in `folder`, which must be the working directory."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAHALO_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    namespace = {"__name__": "__main__"}
    for language, marks, text in blocks(page):
        saved = [mark.removeprefix("file=") for mark in marks if mark.startswith("file=")]
        if saved:
            (folder / saved[0]).write_text(text, encoding="utf-8")
        elif language in SHELLS and "no-run" not in marks:
            shell = ["bash", "-e", "-o", "pipefail", "-c", text]
            done = subprocess.run(shell, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, f"{text}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
        elif language == "python" and ">>>" in text:
            examples = doctest.DocTestParser().get_doctest(text, namespace, page.name, str(page), 0)
            assert not doctest.DocTestRunner().run(examples, clear_globs=False).failed
            namespace = examples.globs
        elif language == "python":
            code = compile(text, str(page), "exec")
            if "no-run" not in marks:
                exec(code, namespace)


def unknown_words(page):
    """Commands and flags that the page names, in blocks or in prose, and that do not exist."""
    scripts = [block.text.replace("\\\n", " ") for block in blocks(page) if block.language in SHELLS]
    for script in [*scripts, *re.findall(r"`(mahalo [^`]+)`", prose(page))]:
        for call in re.findall(r"(?:^|[|;&] *|=\S+ |bin/)mahalo +([^|;&#\n]*)", script, re.MULTILINE):
            command = main
            for word in (word.strip("[]") for word in shlex.split(call.strip().rstrip("\\"))):
                if re.match(r"--?[a-z]", word):
                    known = [
                        name for p in command.get_params(click.Context(command)) for name in p.opts + p.secondary_opts
                    ]
                    if word.partition("=")[0] not in [*known, "-h"]:
                        yield f"{command.name} {word}"
                elif command is main and word.islower() and not (command := main.commands.get(word)):
                    yield word
                    break


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if ":" not in path and (not target.exists() or (anchor and anchor not in anchors(target))):
            yield link


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, tmp_path)


@each_page
def test_configs_commands_and_links_exist(page):
    for block in blocks(page):
        if block.language == "toml":
            settings = tomllib.loads(block.text)
            if "no-run" not in block.marks:
                Config.model_validate(settings)
    assert list(unknown_words(page)) == []
    assert list(broken_links(page)) == []


def test_a_wrong_page_is_noticed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.md"
    page.write_text("# A b\n[x](#a-b) [y](#c) [z](no.md) `mahalo fly`\n```sh\nfalse\nmahalo fit --nope -o x\n```\n")
    assert list(unknown_words(page)) == ["fit --nope", "fly"]
    assert list(broken_links(page)) == ["#c", "no.md"]
    with pytest.raises(AssertionError, match="false"):
        run_page(page, tmp_path)


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT / "stream").with_suffix("").parts).removesuffix(".__init__")
        for path in sorted((ROOT / "stream").rglob("*.py"))
        if ">>>" in path.read_text(encoding="utf-8")
    ],
)
def test_docstring_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(import_module(module))
    assert tried
    assert not failed
