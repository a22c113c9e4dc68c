"""Turn a model's Markdown into HTML that is safe to put in the playground. No I/O.

HTML in the text stays text. Images are never loaded, since an image's address can carry what the model has
read to another site. markdown-it itself refuses links to scripts.
"""

import pygments
from markdown_it import MarkdownIt
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound


def _highlight(code: str, language: str, _attributes: str) -> str:
    """An empty result leaves the code to markdown-it, which escapes it."""
    try:
        lexer = get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return ""
    return str(pygments.highlight(code, lexer, HtmlFormatter(nowrap=True)))


_PARSER = MarkdownIt("js-default", {"html": False, "breaks": True, "highlight": _highlight}).disable("image")


def to_html(text: str) -> str:
    tokens = _PARSER.parse(text)
    for token in tokens:
        # The page's security policy forbids inline styles, which is how a table's columns are aligned.
        if style := token.attrs.pop("style", None):
            token.attrSet("class", str(style).replace("text-align:", "align-"))
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
    return str(_PARSER.renderer.render(tokens, _PARSER.options, {}))
