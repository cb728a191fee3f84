"""Generates docs/configuration.md from the defaults and comments in configs/base.py.

python -m docs.generate_configuration
"""

import ast
import collections
import io
import itertools
import json
import tokenize
from pathlib import Path

from configs import base
from experiments.cli import settings
from experiments.cli.task_table import TASKS

PAGE_PATH = Path(__file__).with_name("configuration.md")
_SECTIONS = ("general", "data", "model", "loss", "train", "eval")
_INTRODUCTION = """\
<!-- Generated from configs/base.py by `python -m docs.generate_configuration`. -->
# Configuration

Set a field in a [config file](training.md#configs) or with `--config.FIELD=VALUE`. On the command
line, separate list items with commas. These defaults are from
[`configs/base.py`](../configs/base.py), and each packaged config overrides some of them. A curve
segment is a group of consecutive points in Hilbert order.
"""


class _CommentReader:
    """Finds the comment of each config field in the source of `configs/base.py`."""

    def __init__(self, source: str) -> None:
        tokens = tokenize.generate_tokens(io.StringIO(source).readline)
        self.comments = {
            token.start[0]: token for token in tokens if token.type == tokenize.COMMENT
        }
        nodes = ast.parse(source).body
        self.functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}

    def read_comment(self, line_number: int) -> str:
        """Joins the comment lines directly above a line with the comment at its end."""
        start = line_number
        while (token := self.comments.get(start - 1)) and token.line.strip() == token.string:
            start -= 1
        tokens = filter(None, map(self.comments.get, range(start, line_number + 1)))
        return " ".join(token.string.removeprefix("# ") for token in tokens)

    def collect_comments(self, node: ast.AST, field: str = "") -> dict[str, str]:
        """Returns the comments under `node` by dotted field name, following function calls."""
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in self.functions:
                return self.collect_comments(self.functions[name], field)
            case ast.Assign(targets=[target]):
                children = [(ast.unparse(target).partition(".")[2], node.lineno, node.value)]
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                children = [(ast.literal_eval(key), key.lineno, value) for key, value in pairs]
            case _:
                children = [("", 0, child) for child in ast.iter_child_nodes(node)]
        comments = {}
        for name, line_number, child in children:
            child_field = f"{field}.{name}".strip(".")
            # A task that only overrides a default inherits the field's comment.
            if name and (comment := self.read_comment(line_number)):
                comments[child_field] = comment
            comments |= self.collect_comments(child, child_field)
        return comments


def _format_defaults(defaults_by_task: dict[str, object]) -> str:
    """Formats the most common default, followed by the tasks that have another."""
    texts = {task: f"`{json.dumps(value)}`" for task, value in defaults_by_task.items()}
    common_text = collections.Counter(texts.values()).most_common(1)[0][0]
    if len(set(texts.values())) == len(texts) > 1:
        return "; ".join(f"{task}: {text}" for task, text in texts.items())
    exceptions = [f"{task}: {text}" for task, text in texts.items() if text != common_text]
    return "; ".join([common_text, *exceptions])


def _get_section(field: str) -> str:
    return field.split(".")[0] if "." in field else "general"


def render_page(source: str) -> str:
    """Returns the Markdown page for the source code of `configs/base.py`.

    Raises:
        ValueError: if a field has no comment.
    """
    reader = _CommentReader(source)
    defaults: dict[tuple[str, str], dict[str, object]] = collections.defaultdict(dict)
    for task, entry in TASKS.items():
        comments = reader.collect_comments(reader.functions[entry.make_defaults.__name__])
        for field, value in settings.flatten_config(entry.make_defaults()):
            if field not in comments:
                raise ValueError(f"configs/base.py has no comment for {field} of the task {task}.")
            defaults[field, comments[field]][task] = value

    lines = [_INTRODUCTION]
    keys = sorted(defaults, key=lambda key: (_SECTIONS.index(_get_section(key[0])), key[0]))
    for section, section_keys in itertools.groupby(keys, lambda key: _get_section(key[0])):
        lines += [f"## {section}\n", "| Field | Tasks | Default | Meaning |", "|---|---|---|---|"]
        for field, comment in section_keys:
            values = defaults[field, comment]
            tasks = "all" if len(values) == len(TASKS) else ", ".join(values)
            lines.append(f"| `{field}` | {tasks} | {_format_defaults(values)} | {comment} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(Path(base.__file__).read_text()))
