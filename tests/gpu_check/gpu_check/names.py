"""Makes kernels' names comparable, though each demangler spells them in its own way."""

from __future__ import annotations

import ctypes
import functools
import re

# Literals such as `3ul` and `(unsigned long)3`, and lambdas, are what the demanglers differ on.
SPELLING = frozenset(
    "anonymous namespace lambda operator const signed unsigned bool char short int long "
    "true false void std decltype nullptr".split()
)
# A word ends at the same place in a mangled name, where a digit or a capital comes next.
APPLIED = re.compile(r"[A-Za-z_]*(?:Functor(?:OnSelf|OnOther)?|_kernel|_cuda)[a-z_]*")
# What nvcc calls an anonymous namespace. It holds the name of the file.
ANONYMOUS = re.compile(r"_(GLOBAL__N_|INTERNAL)_\w+?_cu_")


@functools.lru_cache(maxsize=None)
def demangled(name: str) -> str:
    """By libstdc++, as torch.profiler does it."""
    if not name.startswith("_Z"):
        return name
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    text: bytes | None = demangle(name.encode(), None, None, None)
    return text.decode() if text else name


def is_mangled(name: str) -> bool:
    """libstdc++ gives up on the longest, such as CUTLASS's."""
    return demangled(name).startswith("_Z")


def function_in_symbol(symbol: str) -> str:
    """The last of its leading words, each of which has its length in front."""
    word, rest = symbol, symbol[len("_Z") :]
    while match := re.match(r"N?L?(\d+)(.*)", rest):
        word, rest = match[2][: int(match[1])], match[2][int(match[1]) :]
        if not symbol.startswith("_ZN"):
            break
    return word


@functools.lru_cache(maxsize=None)
def function(name: str) -> str:
    """Without its type, scopes, template arguments and parameters."""
    if is_mangled(name):
        return function_in_symbol(name)
    text, replaced = demangled(name).replace("(anonymous namespace)::", ""), 1
    while replaced:
        text, replaced = re.subn(r"<[^<>]*>", "", text)
    return re.split(r"::| ", text.split("(")[0].strip())[-1]


@functools.lru_cache(maxsize=None)
def identity(name: str) -> str:
    """Its function, and the words that tell it from that function's other instances."""
    words = set(re.findall(r"\b[A-Za-z_]\w*", demangled(name))) - SPELLING - {function(name)}
    return f"{function(name)}<{' '.join(sorted(words))}>" if words else function(name)


@functools.lru_cache(maxsize=None)
def variant(name: str) -> str:
    """Its function and what that applies, such as `FillFunctor`.

    Unlike `identity`, it is the same for the host's symbol, where nvcc has wrapped each lambda.
    """
    words = set(APPLIED.findall(ANONYMOUS.sub("0", name).replace(function(name), "")))
    return f"{function(name)}<{' '.join(sorted(words))}>" if words else function(name)
