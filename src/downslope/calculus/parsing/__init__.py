"""Text to tree: `tokens.py` cuts it, `grammar.lark` outlines it, and `build.py` gives it meaning."""
