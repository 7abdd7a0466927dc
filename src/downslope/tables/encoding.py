"""Which encoding some bytes are in."""

# Left to choose among all the encodings that it knows, the library misreads cp1252 and short GBK.
_CANDIDATES = ["utf_8", "utf_16", "gb18030", "cp1252"]


def text_encoding(sample: bytes) -> str:
    """A codec for `sample`, which must not end inside a character. The codec drops any byte-order mark.

    Bytes that fit no candidate are called UTF-8, so that decoding them fails at the first bad one.
    """
    from charset_normalizer import from_bytes

    # A table is full of punctuation, which the default threshold takes for a sign of wrong decoding.
    best = from_bytes(sample, cp_isolation=_CANDIDATES, threshold=1.0, preemptive_behaviour=False).best()
    return "utf-8-sig" if best is None or best.encoding == "utf_8" else best.encoding
