"""Choose the members that the reference shows, and link public names to it wherever they stand in backticks."""

import inspect
import re
from functools import cache
from importlib import import_module
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

PACKAGES = ("pyrogrove", *(f"pyrogrove.{name}" for name in ("analysis", "datasets", "inference", "models")))
#: Such as `load`, `model.select(fdr=0.05)` or `.table()`.
CODE = re.compile(r"(?:(?P<owner>[\w.]*)\.)?(?P<name>\w+)(?P<call>\(.*\))?", re.DOTALL)
#: Code, which stays as it is; or else a sign that would start markup, as in "(rows, *shape)" and "|s - t|".
SIGN = re.compile(r"(^\s*(?:>>>|\.\.\.) .*|`[^`]*`)|(?:(?<=[(])|(?<=, ))\*(?=\w)|\|")


@cache
def public() -> dict[str, tuple[str, Any]]:
    """By each public name, its full name and its object."""
    modules = map(import_module, PACKAGES)
    return {name: (f"{m.__name__}.{name}", getattr(m, name)) for m in modules for name in m.__all__}


@cache
def own_members(name: str) -> list[str]:
    """A public class's methods and properties, with those from our base classes, but without scikit-learn's."""
    found = []
    for attribute, member in inspect.getmembers(public()[name][1]):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        ours = inspect.isroutine(function) and str(getattr(function, "__module__", "")).startswith(
            "pyrogrove"
        )
        if (
            ours
            and not attribute.startswith("_")
            and not (inspect.getdoc(member) or "").startswith("Internal:")
        ):
            found.append(attribute)
    return found


@cache
def owners(member: str) -> list[str]:
    return [
        name
        for name, (_, value) in public().items()
        if inspect.isclass(value) and member in own_members(name)
    ]


def target(code: str, page: str, mentioned: list[str]) -> str | None:
    """The full name that a piece of code shows. Of the estimators with a member, the first mentioned gets it."""
    if not (match := CODE.fullmatch(code)):
        return None
    owner, name, call = match.group("owner", "name", "call")
    if name in public() and (owner is None or owner in PACKAGES):
        return public()[name][0]
    classes = owners(name)
    estimators = [
        cls for cls in (*mentioned, "SVNNRegressor", "BNTRegressor", *classes) if cls in owners("fit")
    ]
    if owner == "model":
        candidates = estimators
    elif owner:  # as in `regions.table()`
        candidates = [cls for cls in classes if cls.lower() == owner.lower()]
    elif owner == "":  # of a result, which only its being unique can identify
        candidates = classes if len(classes) == 1 else []
    elif call or "_" in name:  # a plain word may be a column, an argument or a command
        candidates = [page.rpartition(".")[2], *estimators, *(classes if len(classes) == 1 else [])]
    else:
        return None
    return next((f"{public()[cls][0]}.{name}" for cls in candidates if cls in classes), None)


def link(node: nodes.Node, full_name: str) -> addnodes.pending_xref:
    return addnodes.pending_xref("", node, refdomain="py", reftype="obj", reftarget=full_name, refwarn=True)


def in_link_or_title(node: nodes.Node) -> bool:
    kinds = nodes.reference | addnodes.pending_xref | nodes.title | addnodes.desc_signature
    return node is not None and (isinstance(node, kinds) or in_link_or_title(node.parent))


def link_names(app: Sphinx, tree: nodes.document) -> None:
    mentioned = [word for word in re.findall(r"\w+", tree.astext()) if word in public()]
    for node in list(tree.findall(nodes.literal)):
        if not in_link_or_title(node) and (full_name := target(node.astext(), app.env.docname, mentioned)):
            node.replace_self(link(node.deepcopy(), full_name))
    # The types of a docstring's arguments and results stand in no backticks.
    for node in list(tree.findall(nodes.Text)):
        if isinstance(node.parent, nodes.classifier | nodes.term) and not in_link_or_title(node):
            words = [nodes.Text(word) for word in re.split(r"([A-Z]\w+)", node.astext())]
            node.parent.replace(node, [link(w, public()[w][0]) if w in public() else w for w in words])


def escape_signs(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    lines[:] = [SIGN.sub(lambda match: match[1] or f"\\{match[0]}", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.config.autosummary_context = {"own_members": own_members}
    app.connect("autodoc-process-docstring", escape_signs, priority=600)  # after numpydoc
    app.connect("doctree-read", link_names)
