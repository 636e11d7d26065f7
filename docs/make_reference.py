"""Writes reference.md from the public names' docstrings. Run it by `make reference`."""

import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path

import streamlabel as sl
from streamlabel.config import Settings

PAGE = Path(__file__).with_name("reference.md")
HEAD = """\
# Reference

The public names, as their docstrings describe them; `make reference` renews this page. `**settings`
are [the labelling rules](rules.md#settings), and [the service's page](service.md#settings) explains
its own. Your editor and `help()` show the types.
"""
#: Each module, with its public names if it has no `__all__`.
MODULES = {
    "streamlabel": None,
    "streamlabel.plot": "window barriers volatility labels outcomes equity drawdown",
    "streamlabel.learn": None,
    "streamlabel.learn.catalogue": "make_learner",
    "streamlabel.feeds": None,
    "streamlabel.feeds.bridge": "bridge",
    "streamlabel.spark": None,
    "streamlabel.demo": "sample_bars",
}
#: The members for users. A class that is not here shows all of its own that have a docstring.
MEMBERS = {
    "Labeler": "update update_many signal advance censor close open_windows windows open_count "
    "waiting position snapshot restore snapshot_symbol restore_symbol",
    "Config": "replace differences indicator_names",
    "Learner": "run follow scores rolling scores_by_version versions pin classes drift offsets "
    "forget_log save load",
    "PurgedKFold": "split",
    "Source": "history stream actions open close",
    "Alpaca": "",
    "Exchange": "",
    "Progress": "",
    "ServiceSettings": "",
    "Trade": "",
}


def prose(docstring):
    """Google's style of docstring as Markdown."""
    parts = re.split(r"^(Args|Raises|Example):\n((?:    .*\n?)+)", docstring, flags=re.M)
    blocks = [parts[0]]
    for title, body, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        body = textwrap.dedent(body).strip()
        if title == "Example":
            blocks.append(f"```pycon\n{body}\n```")
        else:
            lead = "raises " if title == "Raises" else ""
            joined = re.sub(r"\n +", " ", body)
            blocks.append(re.sub(r"^(.+?): ", rf"- {lead}`\1`: ", joined, flags=re.M))
        blocks.append(rest)
    return "\n\n".join(block.strip() for block in blocks if block.strip())


def call(name, function):
    """Its signature, without the types."""
    kept = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    signature = inspect.Signature([p.replace(annotation=p.empty) for p in kept])
    lead = "await " if inspect.iscoroutinefunction(function) else ""
    return f"{lead}{name}{signature}"


def fields(record):
    """The fields that the class adds, with what their annotations or `#:` comments say."""
    source = inspect.getsource(record)
    plain, explained = [], []
    for name, hint in inspect.get_annotations(record).items():
        comment = re.search(rf"((?:^    #: .*\n)*)^    {name}:", source, re.M)[1]
        meaning = " ".join(comment.replace("#:", "").split())
        for note in getattr(hint, "__metadata__", ()):
            meaning = getattr(note, "meaning", meaning)
        if meaning:
            explained.append(f"- `{name}`: {meaning}")
        elif not name.startswith("_"):
            plain.append(name)
    if plain:
        explained.insert(0, f"- {listed(plain)}")
    return "\n".join(explained)


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def members(owner):
    own = [n for n in vars(owner) if n[0] != "_" and getattr(owner, n).__doc__]
    own = [n for n in own if isinstance(vars(owner)[n], property) or callable(getattr(owner, n))]
    for name in MEMBERS.get(owner.__name__, " ".join(own)).split():
        member = getattr(owner, name)
        shown = name if isinstance(member, property) else call(name, member)
        yield f"**`{shown}`**: {prose(inspect.getdoc(member))}"


def entry(name, thing):
    yield f"### {name}"
    is_class = inspect.isclass(thing)
    is_settings = is_class and issubclass(thing, Settings)
    is_error = is_class and issubclass(thing, Exception)
    has_init = is_class and inspect.isfunction(thing.__init__)
    if inspect.isfunction(thing) or (has_init and not is_settings and not is_error):
        lines = textwrap.fill(call(name, thing), 100, subsequent_indent="    ")
        yield f"```text\n{lines}\n```"
    yield prose(inspect.cleandoc(thing.__doc__))
    if is_error:
        yield "A kind of " + " and ".join(f"`{base.__name__}`" for base in thing.__bases__) + "."
    if is_settings:
        yield f"Settings: {listed(thing.model_fields)}."
    elif is_class:
        yield fields(thing)
    if is_class:
        yield from members(thing)


def page():
    index, blocks, seen = ["| module | names |", "| --- | --- |"], [], []
    for path, public in MODULES.items():
        module = sl.plot if path == "streamlabel.plot" else import_module(path)
        prefix = f"{path}.".removeprefix("streamlabel.")
        things = {name: getattr(module, name) for name in (public or "").split() or module.__all__}
        names = [n for n in things if things[n] not in seen and not inspect.ismodule(things[n])]
        names.sort(key=lambda name: (name.endswith("Error"), name[0].isupper(), name))
        seen += things.values()
        links = ", ".join(
            f"[{name}](#{(prefix + name).lower().replace('.', '')})" for name in names
        )
        index.append(f"| `{path}` | {links} |")
        blocks += [f"## {path}", prose(inspect.getdoc(module))]
        for name in names:
            blocks += entry(prefix + name, things[name])
    return "\n\n".join([HEAD.strip(), "\n".join(index), *filter(None, blocks)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
