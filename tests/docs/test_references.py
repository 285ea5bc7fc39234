"""What the docs name exists: links, options, keys, modules, files and make targets."""

import pkgutil
import re
from dataclasses import fields
from importlib.util import find_spec

import pytest

from saferl.rollout.settings import Disturbance
from saferl.runner.config.schema import defaults_of
from saferl.runner.config.validation import keys_of_option
from saferl.runner.options import OPTIONS, shipped_options
from saferl.runner.settings import RunSettings, TrackingSettings
from saferl.spec.settings import SpecSettings
from tests.docs.pages import PAGES, ROOT, File, examples, prose, spans

KEYS = {group: {key for one in options.values() for key in keys_of_option(one)} for group, options in OPTIONS.items()}
for group, settings in (("spec", SpecSettings), ("disturbance", Disturbance), ("tracking", TrackingSettings)):
    KEYS[group] = {field.name for field in fields(settings)}
# Not keys: files, and attributes of a Gymnasium environment or of an `Environment`.
OTHER_MEANINGS = re.compile(r"\.(zip|csv|png|json|py|md)\b|\(|env\.(unwrapped|step)")

each_page = pytest.mark.parametrize("page", PAGES)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    outside_code = re.sub(r"`[^`]+`", "code", prose(page))
    return [link.partition("#")[::2] for link in re.findall(r"\]\(([^)]+)\)", outside_code) if "://" not in link]


@each_page
def test_links_lead_somewhere(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not (PAGES[page].parent / path).exists() or (anchor and anchor not in anchors(path.split("/")[-1] or page))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    reached = ["README.md"]
    for page in reached:
        reached += ({path.split("/")[-1] for path, _ in links(page)} & PAGES.keys()).difference(reached)
    assert PAGES.keys() - reached == set()


@each_page
def test_options_and_keys_exist(page):
    options, unknown = shipped_options(), []
    own = [one.name.removesuffix(".yaml").split("/")[-2:] for one in examples(page) if isinstance(one, File)]
    for word in (word.strip("'+") for span in spans(prose(page)) for word in span.split()):
        if (chosen := re.fullmatch(r"(\w+)=([a-z][\w,]*)", word)) and (group := chosen[1]) in options:
            unknown += [
                word for name in chosen[2].split(",") if name not in options[group] and [group, name] not in own
            ]
        elif (key := re.match(r"(\w+)\.([a-z]\w*)", word)) and key[1] in KEYS:
            unknown += [word] * (key[2] not in KEYS[key[1]] and not OTHER_MEANINGS.search(word))
    assert unknown == []


@each_page
def test_the_defaults_in_tables_are_those_of_the_code(page):
    """A row with one key and one number must fit some option."""
    kinds = [
        each.settings for group in OPTIONS.values() for one in group.values() for each in (one, one.fitted) if each
    ]
    defaults = [pair for kind in (*kinds, RunSettings) for pair in defaults_of(kind).items()]
    tables = "".join(re.findall(r"^\| \w+ \| default \|.*\n(?:\|.*\n)+", prose(page), re.MULTILINE))
    rows = re.findall(r"^\| `(?:\w+\.)?(\w+)` \| ([\d.,]+)(?: s)? \|", tables, re.MULTILINE)
    assert [(key, text) for key, text in rows if (key, float(text.replace(",", ""))) not in defaults] == []


@each_page
def test_code_that_is_named_exists(page):
    text = " ".join(spans(prose(page)))
    for name in re.findall(r"(?<![\w./-])saferl(?:\.\w+)+", text):
        pkgutil.resolve_name(name)
    missing = [name for name in re.findall(r"-m (benchmarks\.[a-z_]+)", text) if not find_spec(name)]
    for path in re.findall(r"(?<![\w/.])(?:\w+/)+\w+\.py\b", text):
        missing += [path] * (not (ROOT / path).exists() and not (ROOT / "saferl" / path).exists())
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    made = re.findall(r"(?:^|`)make ([a-z][\w-]*)(?=`| +#|$)", PAGES[page].read_text("utf-8"), re.MULTILINE)
    assert missing + [name for name in made if name not in targets] == []
