"""Write api.md from the docstrings of the public names: python docs/make_api.py"""

import inspect
import re
import textwrap
from pathlib import Path

import coverfuse


def signature(name, function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    shown = inspect.Signature([p for p in parameters if p.name != "self"])
    return "\n".join(textwrap.wrap(f"{name}{shown}", 110, subsequent_indent="    "))


def markdown(docstring):
    """Of a docstring in Google's style."""
    text, *sections = re.split(r"^(Args|Attributes|Returns|Example):\n", docstring.replace("``", "`"), flags=re.M)
    parts = [text.strip()]
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        if title == "Example":
            parts.append(f"```python\n{re.sub(r'(?m)^(>>>|[.]{3}) ', '', body).strip()}\n```")
        elif title == "Returns":
            parts.append(f"**Returns:** {body.strip()}")
        else:
            parts.append(re.sub(r"(?m)^(\w+):", r"- `\1`:", body).strip())
    return "\n\n".join(parts)


def entry(name):
    thing = getattr(coverfuse, name)
    is_made_by_us = name in ("Catalogue", "Collection", "Recording", "Modality", "Scorer")
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    parts = [f"## {name}"] + ([] if is_made_by_us or is_error else [f"```python\n{signature(name, thing)}\n```"])
    parts.append(markdown(inspect.getdoc(thing)))
    for member in vars(thing) if isinstance(thing, type) else ():
        method = getattr(thing, member, None)
        if inspect.isfunction(getattr(method, "__func__", method)) and not member.startswith(("_", "set_")):
            parts += [f"### `{signature(f'{name}.{member}', method)}`", markdown(inspect.getdoc(method))]
    return "\n\n".join(parts)


def page():
    names = sorted(coverfuse.__all__, key=lambda name: (name[0].isupper(), name))
    contents = textwrap.fill(", ".join(f"[{name}](#{name.lower()})" for name in names), 120)
    opening = (
        "# API\n\nMade from the docstrings by `docs/make_api.py`. The examples run beside `coverfuse demo -o demo`."
    )
    return "\n\n".join([opening, contents, *map(entry, names)]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
