"""The grammars, and which of their nodes are definitions."""

import importlib
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

from tree_sitter import Language, Query


@dataclass(frozen=True)
class Grammar:
    package: str
    functions: str
    """Node types, separated by spaces."""
    containers: str = ""
    """Types whose inner definitions become chunks of their own."""
    patterns: str = ""
    """Query patterns for what a type alone does not identify."""
    loader: str = "language"


_CLOSURE = "[(arrow_function) (function_expression) (generator_function)]"
_NAMED_CLOSURES = f"""
    (variable_declarator name: (identifier) value: {_CLOSURE}) @function
    (assignment_expression right: {_CLOSURE}) @function
    (pair value: {_CLOSURE}) @function
    (function_expression name: (identifier)) @function
"""
_JS_FUNCTIONS = "function_declaration generator_function_declaration method_definition"
_TS_FUNCTIONS = f"{_JS_FUNCTIONS} type_alias_declaration enum_declaration interface_declaration"
_TS_CONTAINERS = "class_declaration abstract_class_declaration internal_module"
_TS_PATTERNS = f"{_NAMED_CLOSURES} (public_field_definition value: {_CLOSURE}) @function"
_C_TYPES = """
    (struct_specifier name: (_) body: (_)) @container
    (union_specifier name: (_) body: (_)) @container
    (enum_specifier name: (_) body: (_)) @container
"""
_C_FUNCTIONS = "function_definition type_definition preproc_function_def"

_GRAMMARS = {
    "py pyi": Grammar("python", "function_definition", "class_definition"),
    "js jsx mjs cjs": Grammar("javascript", _JS_FUNCTIONS, "class_declaration", _NAMED_CLOSURES),
    "ts mts cts": Grammar(
        "typescript", _TS_FUNCTIONS, _TS_CONTAINERS, _TS_PATTERNS, "language_typescript"
    ),
    "tsx": Grammar("typescript", _TS_FUNCTIONS, _TS_CONTAINERS, _TS_PATTERNS, "language_tsx"),
    "go": Grammar("go", "function_declaration method_declaration type_spec type_alias"),
    "rs": Grammar(
        "rust",
        "function_item function_signature_item struct_item enum_item union_item macro_definition",
        "impl_item trait_item",
        '(mod_item body: (_)) @container (macro_invocation (token_tree . "{") @items)',
    ),
    "java": Grammar(
        "java",
        "method_declaration constructor_declaration annotation_type_declaration",
        "class_declaration interface_declaration enum_declaration record_declaration",
    ),
    "c": Grammar("c", _C_FUNCTIONS, patterns=_C_TYPES),
    "h cc cpp cxx hh hpp hxx": Grammar(
        "cpp", _C_FUNCTIONS, patterns=f"{_C_TYPES} (class_specifier name: (_) body: (_)) @container"
    ),
    "rb rake": Grammar("ruby", "method singleton_method", "class module"),
    "sh bash": Grammar("bash", "function_definition"),
}
_BY_SUFFIX = {f".{suffix}": each for names, each in _GRAMMARS.items() for suffix in names.split()}
_BY_INTERPRETER = {"python": ".py", "node": ".js", "ruby": ".rb", "sh": ".sh"}


def grammar_for(path: str, text: str) -> Grammar | None:
    suffix = PurePosixPath(path).suffix.lower()
    if not suffix and text.startswith("#!"):
        first = text.partition("\n")[0]
        suffix = next((found for name, found in _BY_INTERPRETER.items() if name in first), "")
    return _BY_SUFFIX.get(suffix)


@cache
def load(grammar: Grammar) -> tuple[Language, Query]:
    """The query captures `function`, `container`, and `items`: a macro's body, left unparsed."""
    module = importlib.import_module(f"tree_sitter_{grammar.package}")
    language = Language(getattr(module, grammar.loader)())
    patterns = [f"({name}) @function" for name in grammar.functions.split()]
    patterns += [f"({name}) @container" for name in grammar.containers.split()]
    return language, Query(language, " ".join([*patterns, grammar.patterns]))
