"""Writes modules with MARKER in random strings and comments of every form that this Python has.

marked_source.py SEED

Each `part_N.py` pauses once in each statement. `truth.json` has the lines of those pauses, and the
names and numbers that Python's own tokenizer finds on each line.
"""

import ast
import io
import json
import random
import sys
import tokenize
import warnings

MARKER = "Zq7Marker"
PREFIXES = ["", "u", "r", "b", "Rb", "bR", "f", "F", "rf", "fR", "t", "Tr", "rt"]
QUOTES = ["'", '"', "'''", '"""']
PIECES = [MARKER] * 8 + [" ", "#", "'", '"', "\\", "\\\\", "\\'", '\\"', "\n", "\\\n", "\n" * 7]
PIECES += ["{{", "}}", "{", "}", ":", "=", "%", "!", "\\N{DIGIT ONE}", "é", "表", "\f", "\u2028"]
# An encoding, what declares it, and the end of a line. In Shift JIS, 表 ends in a backslash's byte.
FILES = [
    ("utf-8", "", "\n"),
    ("utf-8-sig", "", "\r\n"),
    ("latin-1", "coding: latin-1", "\n"),
    ("shift_jis", "coding=shift_jis", "\r\n"),
]
STATEMENTS = 25


def text() -> str:
    return "".join(random.choices(PIECES, k=random.randrange(4)))


def field(depth: int) -> str:
    value = random.choice(["name", "name + 1", f"row[{expression(depth + 1)}]"])
    comment = random.choice(["", "", "", f" # {text()}\n"])
    # Python's versions disagree on what `{{` and a new line mean there.
    spec = text().replace("{", "").replace("\n", "")
    ending = random.choice(["", "", "=", "!r", f":{spec}", f":{spec}{{width}}{spec}"])
    return "{" + value + comment + ending + "}"


def literal(depth: int) -> str:
    prefix, quote = random.choice(PREFIXES), random.choice(QUOTES)
    has_fields = set(prefix.lower()) & set("ft") and depth < 3
    fields = [field(depth) + text() for _ in range(random.randrange(3) if has_fields else 0)]
    return prefix + quote + text() + "".join(fields) + quote


def expression(depth: int) -> str:
    joint = random.choice([" ", "", " + ", " if flag else ", f"  # {text()}\n"])
    return joint.join(literal(depth) for _ in range(random.choice([1, 1, 2])))


def is_fit(source: str, encoding: str) -> bool:
    """Whether this Python takes it, with the marker only where it is not code."""
    try:
        source.encode(encoding)
        nodes = list(ast.walk(ast.parse(source)))
        list(tokenize.generate_tokens(io.StringIO(source).readline))
    except (SyntaxError, ValueError, SystemError, tokenize.TokenError):
        return False
    names = [getattr(node, name, None) or "" for node in nodes for name in ("id", "arg", "attr")]
    return MARKER in source and MARKER not in "".join(names) and len(nodes[0].body) == 2


def statement(encoding: str) -> str:
    forms = ["value = lambda: use({}, 42)", "def documented():\n    {}", "value = lambda: ({})"]
    while True:
        source = random.choice(forms).format(expression(0)) + f"\npause()  # {text()}\n"
        if is_fit(source, encoding):
            return source


def write(name: str, encoding: str, declaration: str, newline: str) -> dict:
    source = f"#!{MARKER} {declaration}\nfrom __main__ import pause\n"
    source += "".join(statement(encoding) for _ in range(STATEMENTS))
    with open(name, "w", encoding=encoding, newline=newline) as file:
        file.write(source)
    code: dict = {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type in (tokenize.NAME, tokenize.NUMBER):
            code.setdefault(token.start[0], []).append(token.string)
    return {"code": code, "pauses": [line for line in code if code[line] == ["pause"]]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    random.seed(int(sys.argv[1]))
    truth = {f"part_{n}.py": write(f"part_{n}.py", *form) for n, form in enumerate(FILES)}
    with open("truth.json", "w") as file:
        json.dump(truth, file)
