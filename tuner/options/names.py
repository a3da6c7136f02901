"""Names that come from outside, such as a file's or an ONNX node's, as text that can be stored."""


def storable(name: str) -> str:
    """The name, with escapes for NUL and for bytes that are not UTF-8, which databases refuse."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text.replace("\0", r"\x00")
