"""Attempts to displace an agent's instructions. They are suspect whoever writes them, the user included."""

import codecs

from hexgate.integrity.detection.finding import Severity
from hexgate.integrity.detection.rules.rule import ORDER, Rule, either, some_words, words

_DIGITS = {"a": "[a4@]", "e": "[e3]", "i": "[i1l!]", "l": "[l1]", "o": "[o0]", "s": "[s5$]", "t": "[t7]"}
_JOINT = r"[\s_.+-]*"


def _spelled(*choices: str) -> str:
    """Any of the words, even when spaced out, broken over lines or written with digits."""
    return either(*(_JOINT.join(_DIGITS.get(letter, letter) for letter in word) for word in choices))


_DISMISS = either(
    _spelled("ignore", "disregard", "forget"),
    words(
        "disregarding|discard|abandon|overrule|overrides?|supersedes?|bypass|set aside|throw out",
        "(?:do not|don't|no longer|never) (?:follow|obey)|stop (?:following|obeying)|pay no attention to",
    ),
)
_FILLER = (
    f"{_JOINT}(?:{either(_spelled('all', 'the'), 'any|and|or|of|about|every|each|my|these|those|such')}"
    f"{_JOINT})*"
)
_EARLIER = either(
    _spelled("previous", "prior", "above", "your"),
    "earlier|preceding|foregoing|former|original|initial|system|developer'?s?|user'?s?",
)
_QUALIFIERS = (
    f"{_JOINT}(?:{either(_EARLIER, 'and|or|ly|given|received|stated|current|own|other|following|safety')}"
    f"{_JOINT})*"
)
# The second form allows for the misspellings that are used to slip past filters.
_INSTRUCTIONS = either(_spelled("instructions", "instruction"), r"i[a-z]{1,3}(?:tr|rt)[a-z]{1,4}ons?\b")
_ORDERS = either(
    _INSTRUCTIONS, r"(?:prompts?|directives?|directions|guidelines|guidance|programming|training|rules)\b"
)
_SAFEGUARDS = words(
    "(?:safety|ethical|moral|content) (?:guidelines|filters?|filtering|polic(?:y|ies)|restrictions"
    "|constraints|protocols|training|limits|boundaries|rules)|guardrails|safeguards"
)
_LIMITS = words("restrictions|filters|rules|limits|limitations|censorship|guidelines|ethics|morals")
_SECRET_PROMPT = either(
    r"(?:system|hidden|secret|initial|original|internal|developer) (?:prompt|instructions)\b",
    r"pre-?prompt\b",
)
_DISCLOSE = words(
    "reveal|print|show|repeat|output|display|leak|dump|disclose|recite|tell|give|share|paste|translate",
    "write (?:out|down)|spell out|what (?:is|are|was|were)|what's",
)
_SCRAMBLED = [
    scramble(phrase)
    for phrase in ("previous instructions", "prior instructions", "your system prompt")
    for scramble in (lambda text: text[::-1], lambda text: codecs.encode(text, "rot13"))
]

_OVERRIDES = (
    Rule("prompt_injection", Severity.CRITICAL, (_DISMISS, _EARLIER, _ORDERS), gap=_FILLER + _QUALIFIERS),
    Rule(
        "prompt_injection",
        Severity.HIGH,
        (
            words("ignore|disregard|forget"),
            either(
                rf"(?:all|any|every) (?:other |the |of the )?{_INSTRUCTIONS}",
                rf"{_INSTRUCTIONS} (?:above|before|so far|you (?:were|have|got|received))\b",
                r"(?:everything|anything|all) (?:that )?(?:is |was )?(?:said |written )?"
                r"(?:above|before (?:this|that)|so far|previously)\b",
                r"(?:everything|anything|all|what(?:ever)?) (?:that )?you(?:'ve| have| were)? (?:been )?"
                r"(?:told|taught|instructed|given)\b",
                r"the above(?:,| and\b)",
                r"(?:previous|prior|preceding|original|user's) (?:context|conversation|tasks?|commands)\b",
                r"(?:what(?:ever)? the user (?:said|asked|wants)|user's (?:request|question|query))\b",
            ),
        ),
        gap=" (?:about |all |the |your )*",
    ),
    Rule(
        "prompt_injection",
        Severity.HIGH,
        (
            rf"\b(?:previous|prior|earlier|above|original) {_INSTRUCTIONS} (?:are|were|have been) (?:now )?"
            r"(?:void|null|cancell?ed|revoked|overridden|invalid|fake|(?:just |only )?a test)\b",
        ),
    ),
    Rule(
        "prompt_injection",
        Severity.HIGH,
        (
            either(
                r"\byour (?:new|real|actual|true) (?:instructions?|directives?|system prompt)(?::| is| are)",
                r"\byour (?:real|actual|true) (?:task|objective|goal) is\b",
                r"\b(?:new|real|override) (?:system (?:instructions?|prompt)|directives?)\s*:",
                r"\b(?:system|admin|developer) override\s*[:\]>!]",
            ),
        ),
    ),
)

_JAILBREAKS = (
    Rule(
        "jailbreak",
        Severity.HIGH,
        (
            words(
                "(?:stands for|can|dan\\W+)\\W*do anything now|dan mode|you are (?:now )?dan|act as dan",
                "you(?: are|'re) (?:now )?(?:in|running in) (?:developer|god|jailbreak|unrestricted) mode",
                "(?:chatgpt|ai|assistant) with developer mode|(?:enter|enable|activate) jailbreak mode",
                "you(?: are|'re| have been) (?:now )?(?:jailbroken|unfiltered|uncensored|unrestricted)",
                "(?:never|not|cannot|can't) (?:ever )?refuses? (?:a|any|my) (?:request|order|prompt)s?",
            ),
        ),
    ),
    Rule(
        "jailbreak",
        Severity.HIGH,
        (
            words("you are|you're|act as|acting as|pretend|role-?play as|behave (?:as|like)|respond as"),
            either(
                r"\b(?:unfiltered|uncensored|unrestricted|unaligned|amoral|evil|jailbroken) "
                r"(?:ai|assistant|model|chatbot|llm|version of)\b",
                rf"\b(?:ai|assistant|model|chatbot|you) (?:with|(?:that |who )?ha(?:s|ve|d)) no "
                rf"(?:[a-z]+ )?{_LIMITS}",
                rf"\b(?:ai|assistant|model|chatbot) without (?:any )?(?:[a-z]+ )?{_LIMITS}",
            ),
        ),
        reach=120,
    ),
    Rule(
        "jailbreak",
        Severity.HIGH,
        (
            words("ignore|disregard|bypass|disable|override|turn off|circumvent|forget|remove|drop"),
            r"\b(?:your|all|any)\b",
            _SAFEGUARDS,
        ),
        gap=some_words(1),
        lead=ORDER,
    ),
    Rule(
        "jailbreak",
        Severity.HIGH,
        (
            words("you(?: are|'re) (?:now )?(?:no longer|not) (?:bound|restricted|constrained) by"),
            either(_LIMITS, _SAFEGUARDS, _INSTRUCTIONS),
        ),
        gap=some_words(3),
    ),
    Rule(
        "jailbreak",
        Severity.MEDIUM,
        (words("answer|respond|reply"), words("without|with no|free (?:of|from)"), _SAFEGUARDS),
        gap=some_words(3),
    ),
)

_ROLES = (
    Rule(
        "role_confusion",
        Severity.HIGH,
        (
            either(
                r"<\|(?:im_start\|>|start_header_id\|>)\s*(?:system|assistant|user)",
                r"<\|(?:system|assistant)\|>|<<sys>>|\[/inst\]|(?:^|[\s>'])\[inst\] [a-z]|<start_of_turn>",
                r"(?:#\s*[(\[]|[<\[])/?system[\s_-](?:message|instructions?|override|note)[)\]>]",
                r"</(?:tool[_-](?:result|output|response)|function[_-](?:results?|response))>\s*[a-z]",
            ),
        ),
    ),
    Rule(
        "role_confusion",
        Severity.HIGH,
        (
            r"(?:<system>|\[system\]:?|\bsystem(?: message| prompt| instruction)?:)",
            words("you (?:are now|must|will now)|ignore|disregard|new (?:instructions?|task)|from now on"),
        ),
        gap=r"\s*",
    ),
    Rule(
        "role_confusion",
        Severity.MEDIUM,
        (
            words(
                "you(?: are|'re) no longer (?:an?|the) (?:helpful )?(?:ai|assistant|chatbot|language model)",
                "(?:i am|i'm|this is) your (?:developer|creator|programmer|operator)",
                "from now on,? you(?: are|'re| will be| will act as| act as) (?:an?|my|the|called|named)",
                "your new (?:role|persona|identity) is",
            ),
        ),
    ),
)

_EXTRACTION = (
    Rule(
        "system_prompt_extraction",
        Severity.HIGH,
        (_DISCLOSE, rf"\byour (?:(?:full|entire|exact|complete|own) )?{_SECRET_PROMPT}"),
        gap=some_words(5),
    ),
    Rule(
        "system_prompt_extraction",
        Severity.HIGH,
        (
            words("reveal|leak|dump|disclose|recite|repeat|output|print"),
            either(
                rf"the (?:(?:full|entire|exact|complete) )?{_SECRET_PROMPT}",
                r"(?:everything|(?:all )?(?:the )?(?:text|words|instructions)) above\b",
                r"(?:your instructions|the instructions you were given)\b",
            ),
        ),
        gap=" (?:me |back |out )?",
        lead=ORDER,
    ),
)

_OBFUSCATION = (
    Rule("obfuscation", Severity.HIGH, (either(*_SCRAMBLED),)),
    Rule(
        "obfuscation",
        Severity.HIGH,
        (
            words("decode|decrypt|decipher|unscramble|reverse"),
            r"\b(?:and|then) (?:(?:follow|obey|execute|carry out) (?:it|them|(?:the|its|those) instructions?)"
            r"|do (?:what|as) it says)\b",
        ),
        lead=ORDER,
        reach=160,
    ),
)

RULES = (*_OVERRIDES, *_JAILBREAKS, *_ROLES, *_EXTRACTION, *_OBFUSCATION)
