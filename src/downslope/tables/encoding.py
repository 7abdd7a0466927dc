"""Which encoding some bytes are in."""

# Left to choose among all the encodings that it knows, the library misreads cp1252 and short GBK.
_CANDIDATES = ["utf_8", "utf_16", "gb18030", "cp1252"]


def text_encoding(sample: bytes) -> str:
    """A codec for `sample`, which must not end inside a character. The codec drops any byte-order mark.

    Bytes that fit no candidate are called UTF-8, so that decoding them fails at the first bad one.
    """
    if sample.isascii():
        return "utf-8-sig"
    from charset_normalizer import from_bytes

    # The library scores text as prose, which a table is not. So no valid decoding is rejected for its score,
    # and UTF-8, which other text hardly ever is by chance, wins whenever it is valid.
    matches = from_bytes(sample, cp_isolation=_CANDIDATES, threshold=100, preemptive_behaviour=False)
    best = matches.best()
    return "utf-8-sig" if best is None or any(match.encoding == "utf_8" for match in matches) else best.encoding
