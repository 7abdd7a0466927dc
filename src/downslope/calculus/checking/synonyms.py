"""Maths has many spellings of one thing. Each gives way to the one that the parser knows.

Those of a whole page keep their length, so that every formula keeps its line and column.
"""

import re
from functools import partial

from downslope.calculus.checking.customs import ANY_COST
from downslope.calculus.expression.alphabet import BRACED
from downslope.calculus.expression.errors import MAX_LENGTH

ARGUMENT = rf"(?:{BRACED}|\\?[^\W\d_]+)"
WEIGHTS = r"(?:\\(?:beta|theta)|[βθw]|\\(?:mathbf|boldsymbol)\{(?:w|\\theta|\\beta)\})(?: *, *b)?"
IVERSON = re.compile(r"(?<![\\\w}𝟙])(?<![1I𝟙}] )\[ *[ijky](?:_\w)? *==?[ \r]*[ijkyc](?:_\w|\^\{\(i\)\})? *\]")
MACRO = re.compile(
    rf"\\(?:(?:re)?newcommand|def|(?P<operator>DeclareMathOperator))\*? *\{{?(?P<name>\\[A-Za-z]+)\}}?"
    rf"(?:\[(?P<count>\d)\])?(?P<body>{BRACED})"
)
_MAX_MACRO = 200
_END = r"(?![A-Za-z])"
_LENGTH = r"-?[\d.]+ *(?:e[mx]|pt|mu|[cm]m)"
_TABLE = (
    (r"\\(begin|end) +\{(\w+\*?)\}", r"\\\1{\2}"),
    (r"(\\(?:begin|end)\{\w+)\\\*\}", r"\1*}"),
    (r"_\{y_(?:true|\{true\}|\{\\text\{true\}\})\}", "_y"),
    (r"(?m)(?<== )\*\*([^*=\n]+)\*\*(?=\W*$)", r"\1"),  # a result in bold
    (r"\\{3,4}(?=\s)", r"\\\\"),
    (r"(\\left|\\right) +([()\[\]]|\\[{}])", r"\1\2"),
    (r"(?<![_^\\])(?<!\\overset)(?<!\\stackrel)\{([-+=])\}(?!\\llap)", r"\1"),
    (r"(?<=[\w}])\{(_\w)\}", r"\1"),
    (r"_\{(\{\w *= *\w\})\}", r"_\1"),
    (r"(?<!\\)\\\*", "*"),  # escaped for Markdown's sake
    (r"(?m)^\\(?=\$\$)", ""),
    (r"(?<=[\w ])===(?=[\w ])", "="),
    (r"(\\pi|\\sigma)\{(x|z|x_i)\}", r"\1(\2)"),
    (r"\\dot(?= +\\frac| *\n)", "*"),
    (r"\\iota(?=\(|\\left\()", "ℓ"),
    (r"(?<=[Cc]ost\()(\\theta *, *)\(([^,]*,[^,()]*(?:\(i\)\}?)?)\)", r"\1\2"),
    (r"\\(?:text|mathrm) +d", "d"),
    (r"(?<=\{)\\mathbf\{d\}(?= *[A-Za-z\\])", r"\\mathrm{d}"),
    (r"(?<=\{)\{(d[A-Za-z])\}", r"\1"),
    (r"(?<=\\sigma)\{(\([^(){}]*\))\}", r"\1"),
    (r"\\(?:text|mathrm|operatorname)\{(rank|dim|det)\}(\()", r"\1\2"),
    (r"\\Bbb +(?=[JL])", ""),
    (r"(?<=[1}]_)\{\[([^\[\]=\n]*=[^\[\]\n]*)\]\}", r"{\1}"),
    (r"\\mathrm\{([pP])\}(?=(?:\\left)?\()", r"\1"),
    (r"(?<=[pP]\(y) *:", ";"),
    (r"\\mathbb(?=\{\\?[a-z])", r"\\mathbf"),
    (r"(?<=\^)\\mathrm(?=\{-1\})", ""),
    (r"(?<=\\left)\\lbrace(?=\s*\\begin)", r"\\{"),
    (r"_\{ *(?:: *, *(\w)|(\w) *, *:) *\}", r"_\1\2"),  # a column or a row
    (rf"\{{(\\underset *{BRACED} *\{{\\operatorname *\{{m(?:in|ax)\}}\}})\}}", r"\1"),
    (r"(?<![A-Za-z])L(og|n)(?=\()", r"l\1"),
    (r"(?<=[apz}]_)\{(?:\\text\{)?(?:correct|target)\}?(?<![a-z])", "c"),
    (r"= *(?:\\[lc]?dots|\.{3}|…) *(?=(?:\\\\)?\s*&? *:?=)", ""),  # steps that are left out
    (r"\\Pi(?= *(?:_|\\limits))", "Π"),
    (r"\\[bB]igg?[lrm]? *([()\[\]]|\\[{}])", r"\1"),
    (r"(?<![\w\\])q?quad" + _END, ""),
    (r"\\hat(?:\{([Pp])\}| ([Pp]))(?=\([^()]*(?:\||\\mid|\\vert))", r"\1\2"),
    (r"(?:(?<=[azwb])|(?<=\\delta))\^(?:L|\{L\})(?=_)", ""),  # a network's last layer
    (r"(?<=[xyzwp])(?<!exp)\[([ijkn])\]", r"_\1"),  # an index as a program has it
    (r"ᵢ,j" + _END, "ᵢⱼ"),
    (r"\^(?:,|\{[,`]\})", "'"),
    (r"(?:\\[ ;:] *|~){4,}", r"\\quad"),
    (r"(?:\\[ ;:] *){2,}\(([ijk] *(?:=|\\neq?) *\w)\)", r",\1"),
    (r"\\mathbb *(?:\{P\}|P)|\\Pr" + _END, "P"),
    (r"(?<=P)( *)\[([^\[\]\n]*(?:\||\\mid)[^\[\]\n]*)\]", r"\1(\2)"),
    (rf"(?<=P)( *)(?:\\left)?\\\{{(?=[^\n=]{{1,12}}=)((?:[^{{}}\n]|{BRACED})*?)(?:\\right)?\\\}}", r"\1(\2)"),
    (r"\\mathbb *\{([JLRC])\}(?= *(?:\\left)?\()", r" \1"),
    (rf"([_^])\{{ *\1({BRACED}) *\}}", r"\1\2"),
    (r"\\\\\[(?![-\d.]+ *[a-z]{2}\])([^\n]*?)\\\\\]", r"\\[\1\\]"),  # escaped for Markdown's sake
    (r"\{ *\\partial *\}(?= *\^)", "∂"),
    (r"\\partial *(\\beta|\\theta|w) *(?=\1 *\^)", r"∂\1∂"),
    (r"(?<![A-Za-z\\])(?:sigm?|expit)(?=\}? *(?:\\left)?\()", "σ"),
    (r"\\theta(?=(?:\\left)?\( *-? *(?:y(?:_\w)? *)?(?:w|\\mathbf\{w\}) *\^)", r"\\sigma"),  # where w has the weights
    (r"[_^]\{ *\}", ""),
    (r"\\rm *\{(tr|diag)\}", r" \1"),
    (r"(?<=_\{)( *)\\text +(?=[A-Z])", r"\1"),
    (r"(?<=\\sum)\*(?=\{)", "_"),  # Markdown's other mark of emphasis
    (r"(\\hat\{\\?\w+\})\*(?=[ijk](?![\w^]))", r"\1_"),
    (r"\\mathbb *\{?E\}?(?=\((?:\\mathbf *)?\{?w\}?\))", " E"),
    (r"\\mathbf\{(\w *\| *\w)\}", r"\1"),
    (r"(?<=_\{)\\(max|min)(?=\})", r"\1"),
    (r"\\dots[cimo]" + _END, r"\\dots"),
    (rf"(\\d?frac *\{{ *)\\nabla(?= *[^_^\s])((?:\\.|[^{{}}\\]|{BRACED})*\}} *\{{ *)\\nabla", r"\1∂\2∂"),
    (r"(\\d?frac *\{ *)\\partial_(\{\w+\} *\})", r"\1\\partial\2"),
    (r"\\lang" + _END, "⟨"),
    (r"\\rang" + _END, "⟩"),
    (r"\\(?:[lL]ongleftarrow|larr|coloneq|Coloneqq|colonequals)" + _END, ":="),
    (r"\\(?:simeq|cong|approxeq|thickapprox)" + _END, "≈"),
    (r"\{=\}\\llap\{/(?:\\,)?\}|\\mathrel\{\\char`≠\}|\\cancel *\{ *= *\}|=\\not" + _END, "≠"),
    (r"\\(?:overset|stackrel) *\{ *(?:-+|\\_) *\}", r"\\bar"),
    (r"\\(?:overset|stackrel) *\{ *(?:\\wedge|\\land|\\hat\{\}|\^|∧) *\}", r"\\hat"),
    (rf"(\\?arg) *(?:\\limits)? *_({BRACED}) *(\\?m(?:in|ax))", r"\1\3_\2"),
    (r"\\(?:varSigma|sum\\nolimits)" + _END, r"\\sum"),
    (r"(?<![\w\\])\\(?:mathfrak|Bbb|textsf|textnormal|textup)(?=\{)", r"\\text"),
    (r"(?<=\\sum)(\\limits)?_\{ *([a-z]) *\\in(?![a-z])(?:[^{}]|\{[^{}]*\})*\}", r"\1_\2"),
    (r"(?<=\\sum)(\\limits)?_\{ *([a-z]) *= *\2 *\}(?=\^)", r"\1_{\2=1}"),
    (r"\\(?:centerdot|cdotp|sdot)" + _END, r"\\cdot"),
    (r"\\part" + _END + r"|\{ *\\rm +d *\}", "∂"),
    (r"(\} *\{ *)(\\partial|(?:d|\\delta)(?=_\{?\\|_\w *\}))_", r"\1\2 "),
    (r"(?<=[\w}])\{(\^\{?T\}?)\}", r"\1"),
    (r"\\\\\{([^{}\n]*)\\\\\}", r"\\{\1\\}"),
    (r"(?<![A-Za-z\\])([a-z]|\\theta)_\{ *[ijk] *= *([ijk]) *\}", r"\1_\2"),  # yₖ where k = i
    (r"_\{([ijk])\([ijk]\)\}", r"_\1"),
    (r"(?<![A-Za-z\\])([a-z]|\\theta)_\{ *([ijk]) *(?:\\neq?|\\not *=|≠) *[ijkcty] *\}", r"\1_\2"),
    (r"\| *\\mathcal *\{?B\}? *\|", " m"),  # a mini-batch's rows
    (r"\\partial_", r"\\nabla_"),
    (r"(?<![\w\\])grad(?= +[JLl]\()", "∇"),
    (r"(?<![A-Za-z\\])\\?exp(?= *\^(?!\{?2))", " e"),
    (r"Sigmoid(?=\}? *(?:\\left)?\()", "sigmoid"),
    (r"\\mathbf(?= *\{? *1 *\}? *(?:\[|\\\{|_\{)[^\]}]*=)", r"\\mathbb"),
    (r"(?<=[\w)}]) *\\prime( *\(|(?![A-Za-z]))", r"'\1"),
    (r"\^\{(\(\w\))\^\{(\\top|T)\}\}", r"^{\1\2}"),
    (r"((?:(?<![A-Za-z])[JLl]\}?|\\ell) *(?:\\left)?\([^()|]*?)(?:\\mid|\|)(?=[^()|]*\))", r"\1,"),  # L(w | x)
    (r"\\matrix(?=\{\w\})", r"\\mathbf"),
    (r"\\cr" + _END, r"\\\\"),
    (rf"\\x(?:Rightarrow|rightarrow) *{BRACED}|\\(?:[rR]arr|[rlh]Arr|Harr|lrArr)" + _END, "⇒"),
    (rf"\\xlongequal *(?:\[[^\]]*\])?{BRACED}", "="),
    (r"\\(?:neg)?(?:en|thin|med|thick)?space" + _END, ""),
    (r"\\(?:displaylines|eqalign|math(?:strut|bin|rel|ord)|strut|smash|hfill|nobreak)" + _END, ""),
    (
        rf"\\(?:mspace|[hv]phantom|f?colorbox|bbox) *(?:{BRACED}|\[[^\]]*\])|\\(?:m?kern|[hm]skip) *\{{?{_LENGTH}\}}?",
        "",
    ),
    # An equation's number
    (r"\\(?:tag|eqno) *(?:\([\d.-]+\)|\d+)|(?:\\[lc]?dots *|\.{3}|…){2,}[ .]*\(\d[\d.-]*\)|_?\{[①-⑳]+\}|_?[①-⑳]", ""),
    (r"(?<=\$\$)\(\d+'?\)(?= *[A-Za-z\\])", ""),
    # The limits of a sum
    (r"([ΣΠ]|\bsum) ?\( *(\w) *= *(\d) *(?:to|到|\.\.+|…|→) *(\w) *\)", r"\1_{\2=\3}^\4"),
    (rf"_ +({BRACED})", r"_\1"),
    (r"([_^])(\\limits)", r"\2\1"),
    (rf"\\underset *({BRACED}) *\{{ *\\overset *({BRACED}) *\{{ *\\sum *\}} *\}}", r"\\sum_\1^\2"),
    (rf"\\overset *({BRACED}) *\{{ *\\underset *({BRACED}) *\{{ *\\sum *\}} *\}}", r"\\sum_\2^\1"),
    (rf"\\underset *({BRACED}) *\{{ *\\sum *\}}", r"\\sum_\1"),
    (r"(?:\\mathop *)?\{ *\\sum *\}(?= *(?:[_^]|\\limits))", r"\\sum"),
    (rf"\{{ *(\\sum(?:\\limits)? *_ *(?:{BRACED}|\w)(?: *\^ *(?:{BRACED}|\w))?) *\}}", r"\1"),
    (r"_\{ *(\d) *\\leq? *(\w) *\\leq? *(\w) *\}", r"_{\2=\1}^\3"),
    (r"\^\{ *[ijk] *= *(\w) *\}", r"^{\1}"),
    (r"(?<=\\sum_\{)1=1", "i=1"),
    (r"\\substack *\{([^{}\n]*?)\\\\([^{}\n]*)\}", r"\1,\2"),
    # An equation's name in place of its left side
    (r"(?m)(?:^|(?<=[$ ]))(?:[原上]式|式 *\(\d+\))(?= *&? *=)", ""),
    (r"(?<![A-Za-z])(P *(?:\\left)?\( *[XYZ] *)(?:\\leq?(?:slant)?(?![a-z])|≤|<=?)", r"\1="),  # no less undefined
    # A condition that is set as words
    (r"(?<![\w\\])([ijk]) *\$ *(=|≠|\\neq?|\\not *=) *\$ *([ijk])(?!\w)", r"$\1\2 \3$"),
    (r"\\text *\{ *(?:if|when) +(\w *(?:!?=|≠) *\w) *\}", r"\\text{if}\1"),
    (r"\\text *\{ *([ijk] *[=≠] *[ijk]) *\}", r"\1"),
)
_SYNONYMS = tuple((re.compile(pattern), usual) for pattern, usual in _TABLE)


def in_usual_spelling(text: str) -> str:
    for pattern, usual in _SYNONYMS:
        text = pattern.sub(partial(_respelled, usual), text)
    return text


def _respelled(usual: str, found: re.Match[str]) -> str:
    """Filled up with soft line ends, since a wide gap would part two statements."""
    respelled = found.expand(usual).ljust(len(found[0]), "\r" if usual else " ")
    return found[0] if "\n" in found[0] or len(respelled) > len(found[0]) else respelled


_PSEUDOINVERSE = re.compile(r"(?:\\\w+\{X\}|X)\^(?:\+|\\dagger|\{ *(?:\+|\\dagger) *\})")
_PRIMED_INDEX = re.compile(r"(?<=_\{)[ijkc] *(?:'|\^\{?\\prime\}?)")
_BARE_OPERATOR = re.compile(rf"(?:\\frac\{{\\partial *\}}(?=\{{\\partial)|\\nabla_)(?:{BRACED}|\\\w+|\w)")
_REMINDER = re.compile(
    rf"((?<![xX])_\{{?[ijkn]\}}?|(?<=[JLEl}}])\^\{{\(i\)\}})(?:\\left)?\({WEIGHTS}(?:\\right)?\)"
    r"|((?:\A[^xz]|[Sspqσ]|\\sigma|\\hat\{y\})_\{?[ijk]\}?)\((?:z(?:_\{?[ijk]\}?)?|\\mathbf\{z\})\)"
)
_OUTPUT_OF = re.compile(
    r"(?<![A-Za-wyz\\])(y(?:_\{[a-z]{3,}\})?)\((?:\\phi|x|\\(?:mathbf|boldsymbol)\{(?:x|\\phi)\})\)"
)
_INDEXED_HEAD = re.compile(
    r"(?m)(?:^|[$&,:{]|[^\W\d] |[^\x00-\x7f]) *([a-z])(?:_\{?\w\}?)?(?:\([^()=]{1,30}\))? *&? *:?="
)
_COMMON_MACROS = r"""
\def\norm[1]{\|#1\|} \def\abs[1]{|#1|} \def\inner[2]{\langle #1, #2 \rangle}
\def\pdv[2]{\frac{\partial #1}{\partial #2}} \def\pd[2]{\pdv{#1}{#2}} \def\dv[2]{\pdv{#1}{#2}}
\def\e{ e} \def\Loss{ L} \def\loss{ L} \def\T{^T} \def\tp{^T} \def\trans{^T} \def\transpose{^T}
\def\mat{\mathbf} \def\vect{\mathbf} \def\mb{\mathbf} \def\bs{\mathbf} \def\vb{\mathbf}
"""
"""Those that packages and sites define, out of the notes' sight."""
_BOLD_MACRO = re.compile(rf"\\(?:b|bf|v|m(?=[A-Z]))(?![EPR])(?:([A-Zwxyzbpt])|(beta|theta|phi|(?:var)?epsilon)){_END}")
"""Writers name their bold letters \\bX, \\vw and \\mW. \\bE, \\bP and \\bR are as often blackboard bold."""
_TYPST = {"partial": "∂", "nabla": "∇", "times": "*", "dot": "*", "dif": "d"}
_TYPST_WORD = re.compile(rf"(?<![\w\\.])(?<![a-z]\{{)(?:{'|'.join(_TYPST)})(?![A-Za-z(])")
_TYPST_MARK = re.compile(r"(?<![\w\\])(bold|hat|bar|vec|tilde)(?:\((\w+)\)|\{([\w^]+)\})")
_BRACKETED_HALVES = re.compile(
    r"(?:[({]([∂d](?:[^(){}]|\([^()]*\)|\{[^{}]*\})*)[)}]|(?<![\w\\])([∂d]))"
    r" */ *[({]([∂d] ?(?:[^(){}+*/-]|\{\w\})+)[)}]"
)
_LOST_CARET = re.compile(r"(?<=\\sum_\{[ijk]=[01]\})(?=\{[mnN]\})")
_HALF_A_DERIVATIVE = re.compile(r"\\frac\{(?=d|.\}\{d)d?([JL])\}\{d?(\\theta|\\beta|[wbaz])\}")
_SUM = r"(?:\\(?:sum|Sigma)(?![A-Za-z])|Σ)"
_SUM_AS_DIVISOR = re.compile(rf"(?:\}} *\{{|/) *\(?{_SUM}\)? *(?:\^\{{?2\}}?)? *[}})]")
_LONE_SUM = re.compile(rf"{_SUM}(?= *(?:\^\{{?2\}}?)? *(?:[-+'*)}}]|\\(?:cdot|times|right)|$))")
_RAISED_T = r"\^(?:t|\{ *t *\})"
_SMALL_TRANSPOSE = re.compile(rf"(?:X\}}?|{WEIGHTS}){_RAISED_T} *(?:\\cdot *|\\\w+\{{)?[xXyY]|X\}}?{_RAISED_T}")
_E_OF = re.compile(r"(?<![A-Za-z])E\(([^(),]+)\)")
_LETTER_T = re.compile(r"(?<![A-Za-z\\'’])d?t(?![A-Za-z])")


def _in_bold(macro: re.Match[str]) -> str:
    return r"{\mathbf{" + (macro[1] or "\\" + macro[2]) + "}}"


class Habits:
    """What a writer's own commands and abbreviations stand for."""

    def __init__(self, notes: str) -> None:
        self.macros = {found["name"]: found for found in MACRO.finditer(_COMMON_MACROS + notes)}
        self.defined = set(_INDEXED_HEAD.findall(notes))
        self.names_a_sum = bool(_SUM_AS_DIVISOR.search(notes))
        """Whether a Σ with nothing to sum is a softmax's denominator."""
        self.applies_y = bool(re.search(r"(?s)\by\(x\) *=.*\by\((?:x *[-+]|\d+\))", notes))
        """Whether y(x) is a function that is taken at other points too, and not only a reminder of what y is."""
        self.has_two_ells = bool(re.search(r"mathcal *\{L\}[^=\n]{0,20}= *&? *-? *\\?(?:log|ln) *L", notes))
        """Whether a script L is the logarithm of a plain one."""
        self.expects = len({of for of in _E_OF.findall(notes) if not re.search(WEIGHTS, of)}) > 2
        """Whether E(…) is an expectation. A cost is not taken of so many things that are no weights."""
        self.named_sums = set(re.findall(r"\\Sigma_\{?(\w)\}? *= *\\sum", notes))
        """The C of Σ_C = Σ …, where Σ_C is a name."""
        self.transposes_by_t = _SMALL_TRANSPOSE.search(notes) and not _LETTER_T.search(re.sub(_RAISED_T, "", notes))
        """Whether Xᵗ is Xᵀ. Not if t stands anywhere else, as an iteration, a label or a variable does."""

    def as_meant(self, formula: str, is_left_side: bool) -> str:
        """pᵢ(β) is pᵢ, with a reminder of what it depends on; and hθ(x) is h(x), with a subscript that slipped up."""
        text = _REMINDER.sub(self._without_argument, self._without_macros(formula))
        text = re.sub(r"\^(\{?) *\^T", r"^\1T", _BOLD_MACRO.sub(_in_bold, text))  # X^\T
        if self.transposes_by_t:
            text = re.sub(rf"(?<!e){_RAISED_T}", lambda at: at[0].upper(), text)
        text = text if self.applies_y else _OUTPUT_OF.sub(lambda at: at[1].ljust(len(at[0])), text)
        text = re.sub(r"\\mathcal *\{L\}", lambda at: "ℓ".ljust(len(at[0])), text) if self.has_two_ells else text
        text = _E_OF.sub(r"E[\1]", text) if self.expects else text
        text = re.sub(r"\bhθ(?=\()", " h", text)
        text = _TYPST_MARK.sub(lambda at: rf"\{at[1]}{{{at[2] or at[3]}}}", IVERSON.sub(r"1\g<0>", text))
        text = _PSEUDOINVERSE.sub("((X^T X)^{-1} X^T)", text)
        spare = "r" if "l" in re.sub(r"\\[a-z]+", "", text) else "l"
        text = _PRIMED_INDEX.sub(lambda at: spare.ljust(len(at[0])), text)
        text = _LOST_CARET.sub("^", _HALF_A_DERIVATIVE.sub(r"\\frac{d\1}{d\2}", text))
        text = re.sub(r"(\\d?frac\{) *-(?= *\\partial)", lambda at: ("(-1)" if at.start() else "-") + at[1], text)
        text = re.sub(r"(?<=[θβ\u0302])_(ridge|[Oo][Ll][Ss]|hat|new|old)\b", r"_{\1}", text)
        text = re.sub(r"(?<=-) *\\max_\{?([ijk])\}? *(\()?([a-z])_\1(?(2)\))", r" max(\3)", text)
        for name in self.named_sums:
            text = re.sub(rf"\\Sigma_(?:{name}|\{{{name}\}})", f"`Σ{name}`", text)
        if is_left_side and _BARE_OPERATOR.fullmatch(text):
            text += f" `{ANY_COST.name}`"
        if re.search(r"\\over" + _END, re.sub(BRACED, "", text)):
            text = f"{{{text}}}"
        text = _TYPST_WORD.sub(lambda at: _TYPST[at[0]].ljust(len(at[0])), text)
        text = _BRACKETED_HALVES.sub(lambda at: rf"\frac{{{at[1] or at[2]}}}{{{at[3]}}}", text)
        if self.names_a_sum:
            text = _LONE_SUM.sub(lambda found: "`Σ`".ljust(len(found[0])), text)
        if not re.search("frac|/|over", text):  # Ng's dz, set upright
            text = re.sub(r"\\mathrm\{d\} *([wbzaWZA])", lambda found: f"d{found[1]}".rjust(len(found[0])), text)
        return text

    def _without_argument(self, use: re.Match[str]) -> str:
        """Unless nothing else says that the name depends on it."""
        letter = use[2][0] if use[2] else use.string[use.start() - 1 : use.start()]
        return use[0] if letter in set("fghpqs") - self.defined else (use[1] or use[2]).ljust(len(use[0]))

    def _without_macros(self, text: str) -> str:
        for name, macro in reversed(self.macros.items()):

            def meaning(use: re.Match[str], macro: re.Match[str] = macro) -> str:
                body = rf"\operatorname{macro['body']}" if macro["operator"] else macro["body"][1:-1]
                return re.sub(r"#(\d)", lambda at: "".join(use.groups()[int(at[1]) - 1 :][:1]), body[:_MAX_MACRO]) + " "

            if name in text and len(text) <= MAX_LENGTH:
                text = re.sub(re.escape(name) + _END + f" *({ARGUMENT})" * int(macro["count"] or 0), meaning, text)
        return text
