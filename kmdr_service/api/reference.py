"""The OpenAPI description as one page of plain HTML: no scripts, and nothing fetched from elsewhere."""

import json
import re
from collections.abc import Iterable
from html import escape
from typing import Any

Schema = dict[str, Any]

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --accent: #3b73d4 }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem } a, summary b { color: var(--accent) } summary b { display: inline-block; width: 4.2rem }
details { border-top: 1px solid var(--line); padding: .5rem 0; overflow-x: auto } summary { cursor: pointer }
summary span { opacity: .7; margin-left: .6rem } table { border-collapse: collapse; width: 100%; font-size: .9rem }
td { border-top: 1px solid var(--line); padding: .3rem .8rem .3rem 0; vertical-align: top } section { overflow-x: auto }
"""
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<", "default": "default"}


def render_reference(openapi: Schema) -> str:
    groups: dict[str, list[str]] = {tag["name"]: [] for tag in openapi["tags"]}
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            groups[operation["tags"][0]].append(_operation(method, path, operation))
    routes = "".join(f"<h2>{escape(tag)}</h2>{''.join(operations)}" for tag, operations in groups.items())
    types = "".join(
        f'<section><h3 id="{escape(name)}">{escape(name)}</h3>{_prose(schema)}{_fields(schema)}</section>'
        for name, schema in openapi["components"]["schemas"].items()
    )
    title = escape(openapi["info"]["title"])
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title} API</title><style>{_STYLE}</style>'
        f'<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,"><h1>{title} API</h1>'
        f'{_prose(openapi["info"])}<p><a href="openapi.json">OpenAPI description</a> · <a href="./">Web page</a></p>'
        f"{routes}<h2>Types</h2>{types}</html>"
    )


def _operation(method: str, path: str, operation: Schema) -> str:
    rows = [
        (f"{escape(each['name'])} ({each['in']})", _type(each["schema"]), _text(each) or _text(each["schema"]))
        for each in operation.get("parameters", [])
    ]
    bodies = {"body": operation.get("requestBody", {})} | operation["responses"]
    for role, body in bodies.items():
        if role != "4XX":
            content = body.get("content", {})
            rows += [(role, _type(each.get("schema", {})), escape(kind)) for kind, each in content.items()]
    heading = f"<b>{method.upper()}</b><code>{escape(path)}</code><span>{escape(operation['summary'])}</span>"
    return f"<details><summary>{heading}</summary>{_prose(operation)}{_table(rows)}</details>"


def _fields(schema: Schema) -> str:
    return _table((escape(name), _type(field), _text(field)) for name, field in schema.get("properties", {}).items())


def _table(rows: Iterable[tuple[str, str, str]]) -> str:
    cells = "".join(f"<tr><td><code>{name}</code><td>{kind}<td>{text}" for name, kind, text in rows)
    return f"<table>{cells}</table>"


def _type(schema: Schema) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if "anyOf" in schema:
        kind = " or ".join(map(_type, schema["anyOf"]))
    elif "enum" in schema or "const" in schema:
        kind = escape(" or ".join(map(json.dumps, schema.get("enum") or [schema["const"]])))
    elif "items" in schema:
        kind = f"[{_type(schema['items'])}]"
    elif "properties" in schema:
        kind = "{" + escape(", ".join(schema["properties"])) + "}"
    else:
        types = schema.get("format") or schema.get("type", "any")
        kind = escape(types if isinstance(types, str) else " or ".join(types))
    bounds = [escape(f"{sign} {json.dumps(schema[key])}") for key, sign in _BOUNDS.items() if key in schema]
    return f"{kind} ({', '.join(bounds)})" if bounds else kind


def _text(described: Schema) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(described.get("description", "")))


def _prose(described: Schema) -> str:
    return f"<p>{_text(described)}</p>"
