"""Other people's text, made safe to show."""


def visible(text: str) -> str:
    """`text` with line breaks, control, direction and zero-width characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
