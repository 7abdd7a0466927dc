"""The words and signs that people put in tables."""

SPACES = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
"""What is trimmed from both ends of a cell."""

HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
"""Translates full-width letters and signs."""

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
_NOT_AVAILABLE = ("NA", "N/A", "N/a", "n/a", "N.A.", "n.a.", "<NA>")
MISSING_TEXT = ("", "?", *_NOT_AVAILABLE, "NaN", "nan", "NaT", "NULL", "null", "\\N", *_SPREADSHEET_ERRORS)
"""Missing in any column."""

MISSING_NUMBER = r"(?i)^(?:[-–—.*/…]+|none|null|nan|n[./]?a\.?|无|暂无|暂无数据|缺失)$"
"""Missing among numbers and dates only: among text, "None" or "-" is often a real level."""

CURRENCY = r"(?:(?:US|HK|NZ|[ACRS])?\$|[€£¥￥₹₩₽元]|USD|EUR|GBP|CHF|CNY|RMB|JPY)"

ACCOUNTING_ZERO = rf"^(?:{CURRENCY}\s*[-–—]|[-–—]\s*{CURRENCY})$"

SIGN = rf"({CURRENCY}|[%％])"
SAME_UNIT = {"％": "%", "US$": "$", "USD": "$", "EUR": "€", "GBP": "£", "￥": "¥", "元": "¥", "RMB": "¥", "CNY": "¥"}
