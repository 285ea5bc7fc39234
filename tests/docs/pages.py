"""The examples in README.md and docs/, as they are printed."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_PROGRAM = re.compile(r"(?:saferl|python3? (?:run\.py|-m saferl|(\w+\.py))) (?=\S)")
# A table may give the arguments alone.
_ARGUMENTS = re.compile(r"(?<=\| )`((?:-m |env=\S+ |experiment=\S+ )[^`]+)`(?= \|)")


@dataclass(frozen=True)
class Command:
    text: str
    #: A page's own script that stands in for `saferl`.
    script: str | None = None

    @property
    def arguments(self):
        return shlex.split(self.text, comments=True)

    @property
    def promise(self):
        """The stage and the verdict in a closing comment."""
        found = re.search(r"  # (\w+): (\w+)$", self.text)
        return found and found.groups()


@dataclass(frozen=True)
class Script:
    text: str


@dataclass(frozen=True)
class File:
    text: str
    name: str


def prose(page):
    return _FENCE.sub("", PAGES[page].read_text(encoding="utf-8"))


def spans(text):
    return [span.replace("\n", " ").replace(r"\|", "|") for span in re.findall(r"`([^`]+)`", text)]


def examples(page):
    """In their order."""
    found, (before, *rest) = [], _FENCE.split(PAGES[page].read_text(encoding="utf-8"))
    found += _inline(before)
    for language, code, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        named = re.match(r"# (\S+\.(?:py|yaml))\n", code) or re.search(r"`(\S+\.csv)`:\s+\Z", before)
        if named:
            found.append(File(code, named[1]))
        elif language == "python" and code.startswith(" "):
            last = max(index for index, one in enumerate(found) if isinstance(one, File))
            found[last] = File(f"{found[last].text}\n{code}", found[last].name)
        elif language == "python":
            found.append(Script(code))
        elif language in ("sh", "bash", "shell", "console"):
            found += _commands(line.removeprefix("$ ") for line in code.replace("\\\n", "").splitlines())
        found += _inline(before := after)
    return found


def _inline(text):
    return _commands([*spans(text), *(f"saferl {cell}".replace(r"\|", "|") for cell in _ARGUMENTS.findall(text))])


def _commands(lines):
    return [Command(line[start.end() :], start[1]) for line in lines if (start := _PROGRAM.match(line))]
