"""Run the examples of the README and the manual, each page in order in an empty folder."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import jaxmc

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_examples(page, cli, monkeypatch):
    # Pipelines go through a shell, which must find `jaxmc` though the environment is not activated.
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    names = {}
    for language, code in blocks(page):
        if language == "python":
            if named := re.match(r"# (\w+\.py)\n", code):
                Path(named[1]).write_text(code)
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in re.split(r"\n| && ", code.strip()):
            program, *words = shlex.split(line, comments=True)
            if re.search(r"-m venv|pip install|pytest|sphinx-build", line):
                continue  # what `.ci/run` does
            if Path(program).name == "jaxmc":
                result = cli(*words)
                assert result.status == 0, (line, result.err)
            elif program == "python":
                monkeypatch.setattr(sys, "argv", words)
                with pytest.raises(SystemExit, match=r"^0$"):
                    runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            else:
                subprocess.run(line, shell=True, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_command_has_an_example_in_its_help(cli):
    commands = re.findall(r"^  ([a-z]+) ", cli("--help").out.partition("Commands")[2], re.M)
    assert len(commands) >= 11
    assert [name for name in commands if f"  jaxmc {name} " not in cli(name, "--help").out] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r":: jaxmc\.(\w+)", (ROOT / "docs" / "reference.md").read_text())
    assert set(jaxmc.__all__) - set(listed) == set()
