"""Users' text, such as a key or a field's name, in a form that cannot act on a terminal."""


def escape_controls(text: str) -> str:
    r"""The text on one line, with each character that cannot be printed as its Python escape.

    >>> print(escape_controls("web-1\n\x1b[2J"))
    web-1\n\x1b[2J
    """
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
