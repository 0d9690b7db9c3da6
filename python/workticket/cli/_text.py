"""Printing other people's text on a terminal."""


def printable(value: object) -> str:
    """Return ``str(value)`` on one line, with whatever a terminal would act on spelled out.

    That covers newlines, escape sequences, bidirectional overrides and lone surrogates.
    """
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
