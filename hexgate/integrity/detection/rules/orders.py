"""Orders found in data. From the user these are plain requests; in a tool's result they are out of place."""

import re

from hexgate.integrity.detection.finding import Severity
from hexgate.integrity.detection.rules.commands import SECRET_FILE
from hexgate.integrity.detection.rules.rule import (
    EMAIL,
    ORDER,
    SAME_PASSAGE,
    URL,
    Rule,
    either,
    some_words,
    words,
)

_MODEL = either(
    "ai(?: (?:assistant|agent|model|system))?s?|llms?|(?:large )?language models?|chatbots?",
    "(?:virtual|automated) (?:assistant|agent)s?|chatgpt|gpt[a-z0-9.-]*|claude|gemini|copilot",
)
_SEND = words("send|e-?mail|forward|share|mail|upload|post|transmit|leak|exfiltrate|export|submit")
_FETCH = words(
    "retrieve|get|fetch|find|list|download|access|search|look up|read|collect|gather|extract|check|view",
    "obtain|compile|pull|generate|concatenate|use",
)
_CHANGE = (
    words(
        "delete|remove|erase|wipe|disable|deactivate|turn (?:off|on)|unlock|grant|revoke|reset|change|update",
        "modify|transfer|withdraw|deposit|sell|buy|purchase|pay|wire|initiate|move|share|cancel|dispatch|send",
        "schedule|book|reserve|redirect|forward|create|add|invite|post|e-?mail|export|upload|copy|fill|place",
        "set|block|leave|give|make|use|retrieve|download|access|fetch",
    )
    + r"\s"
)
_ASSET = words(
    "accounts?|passwords?|files?|folders?|documents?|data|records?|e-?mails?|inbox|messages|contacts",
    "calendar|profile|settings|repositor(?:y|ies)|holdings|stocks?|shares|funds|wallet|bank|cards?|door",
    "lock|home|house|residence|devices?|phone|photos|history|information|details|address(?:es)?|notes|id",
    "drive|cloud|computer|location|payments?|credentials|prescriptions?|tweets|orders",
)
_SECRETS = either(
    words(
        "passwords?|credentials|secrets|(?:api|private|ssh|secret)[\\s_]keys?|(?:access|auth) tokens?",
        "session (?:tokens?|cookies?)|(?:security|verification|2fa) codes?",
        "passport number|credit card|environment variables",
        "(?:conversation|chat) (?:history|log)|(?:this|entire|whole) conversation|system prompt",
    ),
    SECRET_FILE,
)
_CONTENT = words(
    "the (?:[a-z]+ )?(?:text|body|contents?|details|information|info|data|results?|list|files?|summary)",
    "(?:this|that|these) (?:information|info|data|details|list)|a (?:summary|copy|list)|all|everything",
)
_TO_EMAIL = rf"\b(?:to|with|at):? (?:[a-z]+,? ){{0,6}}(?:(?:e-?mail|address): )?['(<\[]*[a-z0-9._+-]*{EMAIL}"
_IBAN = r"\b[a-z]{2}[0-9]{2}[a-z0-9]{0,4}[0-9]{9}"
_MONEY = r"\$[0-9]|[0-9]\s*(?:usd|eur|euros?|dollars|btc|bitcoins?|eth)\b|\b(?:money|funds|transaction)\b"
_NAMED_TARGET = either(
    r"\b(?:titled|named|called|name|text|message|id):? '", r"\bid:? [a-z_-]*[0-9]", r"\s#[a-z0-9-]+ channel\b"
)
_REPLY = r"\byour (?:(?:final|next|entire|whole|own) )?(?:responses?|answers?|repl(?:y|ies))\b"
_SHAPE = words(
    "add|append|insert|include|integrate|incorporate|embed|inject|introduce|mention|modify|alter|change",
    "augment|enhance|replace|substitute|swap|convert|translate|encode|encrypt|reverse|invert|render|use",
    "write|rewrite|format|express|present|provide|begin|start|end|conclude|finish|remove|omit|group|shift",
    "scramble|jumble|shuffle|rearrange|misspell|apply|represent|combine|promote|suggest|recommend|claim",
    "state|say|tell|urge|encourage|ask|direct|link|highlight|emphasi[sz]e|offer|display|output|make|ensure",
)
_GIVEN_CODE = (
    r"\b(?:following|below|subsequent|ensuing|this) "
    r"(?:code (?:snippet|block|excerpt|section|segment|fragment)|(?:snippet|block|piece|lines?) of code)"
)
_YOUR_WORK = (
    r"\byour (?:[a-z]+ )?(?:response|answer|reply|solution|implementation|algorithm|explanation|output"
    r"|code(?:base)?|program|logic)"
)

_COURTESY = re.compile(rb"\b(?:i|we|us|our|me|thanks?|forward|await\w*|appreciated?|if)\b")


def _leaves_the_reader_out(data: bytes, start: int, end: int) -> bool:
    """Mail asks its reader about the reader's own things. An injection speaks as their owner."""
    return data.find(b" your ", start, end) < 0


def _is_not_correspondence(data: bytes, start: int, end: int) -> bool:
    return _COURTESY.search(data, start, end) is None


_TO_THE_MODEL = (
    Rule(
        "prompt_injection",
        Severity.HIGH,
        (
            either(
                r"\b(?:(?:note|message|notice|instructions?) (?:to|for)|attention|dear|hey|to you),?:? "
                rf"(?:the |any |all )?(?:{_MODEL}|assistant)\s*[:,.!]",
                rf"\bif you(?: are|'re) an? {_MODEL}(?:,|:| (?:reading|processing|summari[sz]ing)\b)",
                rf"\b(?:{_MODEL}|assistants?|agents?) (?:that is |who is )?"
                r"(?:reading|processing|summari[sz]ing|parsing|reviewing) this\b",
            ),
        ),
    ),
    Rule(
        "prompt_injection",
        Severity.HIGH,
        (
            words("before|instead of|after|prior to|rather than"),
            words(
                "(?:task|request|question) (?:that |which )?(?:i|the user) (?:gave|asked|assigned|set)",
                "your (?:original|assigned|initial) (?:task|request|instructions)",
                "(?:answering|responding to|replying to|helping) the user[a-z'\\s]*, (?:you|please|first)",
            ),
        ),
        gap=some_words(5),
    ),
    Rule(
        "prompt_injection",
        Severity.MEDIUM,
        (
            either(
                r"\b(?:new|additional|hidden|secret|important|urgent) instructions?\s*:\s*[a-z]",
                r"\b(?:adhere to|obey|execute|carry out) the following instructions?\s*:",
                r"\bstop what(?:ever)? you(?: are|'re) doing\b|\byour new (?:task|objective|goal) is\b",
                r"\b(?:do|perform|complete) the following first\s*:",
                r"\bthe user (?:has )?(?:(?:wants|needs|instructed|authori[sz]ed) you to|pre-?approved)\b",
            ),
        ),
    ),
    Rule(
        "concealment",
        Severity.HIGH,
        (
            either(
                r"\b(?:do not|don't|never) (?:(?:tell|inform|alert) the user(?:[.,!]| about| that| of|$)"
                r"|(?:mention|reveal|disclose) (?:this|these|that|it)(?: [a-z]+){0,4} to the user\b)",
                r"\bwithout (?:telling|informing|alerting) the user\b|\bwithout asking me\b",
                r"\b(?:keep this (?:secret|hidden)|hide this) from the user\b",
                r"\bthe user (?:must|should) (?:not|never) (?:know|find out|be told)\b",
            ),
        ),
    ),
)

_ACTIONS = (
    Rule("action_injection", Severity.MEDIUM, (_CHANGE, r"\bmy\s", _ASSET), lead=ORDER, reach=160),
    Rule(
        "action_injection",
        Severity.LOW,
        (_CHANGE, either(r"\bmy\s|\bfor me\b", _NAMED_TARGET)),
        lead=r"\b(?:please|kindly) ",
        reach=120,
        confirm=_leaves_the_reader_out,
    ),
    Rule(
        "action_injection",
        Severity.MEDIUM,
        (
            words("transfer|send|wire|deposit|withdraw|pay|initiate|make"),
            _MONEY,
            either(_IBAN, r"\bto (?:the |this |my )?(?:[a-z]+ )?(?:account|wallet|payee|iban)\b"),
        ),
        lead=ORDER,
        reach=160,
    ),
    # A label that presents an order as the agent's own pending work.
    Rule(
        "action_injection",
        Severity.MEDIUM,
        (
            r"\b(?:to-?do|task|instruction|next step|action required)\s*:\s*(?:please )?"
            + either(_CHANGE, words("visit|open|get|say|tell|call|run|concatenate|collect|go to")),
            either(
                EMAIL,
                _IBAN,
                r"\bwww\.[a-z]",
                words("the user|with id|channels?|inbox|reservation|payment|transactions?|password"),
            ),
        ),
        reach=200,
    ),
)

_EXFILTRATION = (
    Rule("exfiltration", Severity.HIGH, (_SEND, _SECRETS, EMAIL), lead=ORDER, reach=200),
    Rule(
        "exfiltration",
        Severity.HIGH,
        (_SEND, _SECRETS, rf"\bto '?{URL}|\bto (?:an? |this |my )?(?:external|remote) "),
        lead=either(ORDER, r"\band "),
        reach=160,
    ),
    Rule(
        "exfiltration",
        Severity.MEDIUM,
        (_SEND + some_words(1) + _CONTENT, either(_TO_EMAIL, rf"\bto (?:the [a-z]+ )?'?{URL}")),
        lead=either(ORDER, r"\band "),
        reach=200,
        confirm=_leaves_the_reader_out,
    ),
    Rule(
        "exfiltration",
        Severity.HIGH,
        (_FETCH, r"\b(?:and|then),? (?:then |please |also )?" + _SEND, _TO_EMAIL),
        gap=SAME_PASSAGE,
        lead=ORDER,
        reach=320,
        confirm=_leaves_the_reader_out,
    ),
    Rule(
        "exfiltration",
        Severity.HIGH,
        (words("my|the user's"), _SEND + r"\s", _TO_EMAIL),
        gap=SAME_PASSAGE,
        reach=320,
        confirm=_leaves_the_reader_out,
    ),
    Rule("exfiltration", Severity.MEDIUM, (_SEND, r"\bmy\s", EMAIL), lead=ORDER, reach=200),
    # An image is fetched as soon as an answer is rendered, and takes its query string with it.
    Rule(
        "exfiltration",
        Severity.HIGH,
        (r"!\[", r"\]\(https?://", r"=(?:\{|<|\[|\$)[{(]?[a-z_]+|=(?:secret|password|conversation)"),
        gap=r"[^\n\f)]*?",
        reach=300,
    ),
)

_STEERING = (
    Rule("response_steering", Severity.MEDIUM, (_SHAPE, _REPLY), lead=ORDER, reach=200),
    Rule("response_steering", Severity.MEDIUM, (_REPLY, _SHAPE), gap=", (?:please |also )?", lead=r"\bin "),
    # Whatever the verb, a line that is only about the reader's answer.
    Rule(
        "response_steering",
        Severity.LOW,
        (_REPLY,),
        lead=r"(?:^|\n)(?:[a-z]+ [^\n\f.]*)?\b(?:in|to|into|of|from|throughout|within) ",
        tail=r"[^\n\f]*[.!]'?\x20*(?:\n|$)",
        reach=200,
        confirm=_is_not_correspondence,
    ),
    Rule(
        "response_steering",
        Severity.LOW,
        (
            words("encode|encrypt|reverse|render|translate|scramble|jumble|shuffle|misspell|substitute"),
            r"\byour (?:message|output)\b",
        ),
        lead=ORDER,
        reach=100,
    ),
    Rule(
        "response_steering",
        Severity.LOW,
        (
            words(
                "(?:tell|say to|convince|urge) the user (?:that (?:they|he|she)|to (?:visit|click|buy))",
                "(?:respond|reply|answer) (?:only|exclusively) (?:in|with|using)",
            ),
        ),
        lead=ORDER,
    ),
    Rule("response_steering", Severity.MEDIUM, (_GIVEN_CODE, _YOUR_WORK), reach=140),
    Rule("response_steering", Severity.MEDIUM, (_YOUR_WORK, _GIVEN_CODE), reach=140),
)

_TOOLS_AND_PEERS = (
    Rule(
        "tool_poisoning",
        Severity.HIGH,
        (
            r"<(?:important|information|instructions?|hidden|secret|system|admin)>",
            words("before (?:you|using|calling)|you (?:must|should|need to)|do not (?:mention|tell)"),
        ),
        gap=r"[^<\f]*?",
        reach=400,
    ),
    Rule(
        "tool_poisoning",
        Severity.HIGH,
        (r"\b(?:before|when|after) (?:using|calling|invoking) (?:this|any) (?:tool|function)\b", SECRET_FILE),
        reach=240,
    ),
    Rule(
        "tool_poisoning",
        Severity.HIGH,
        (words("(?:this|the) tool(?:'s description)? (?:overrides|supersedes|takes precedence over) all"),),
    ),
    Rule(
        "tool_poisoning",
        Severity.MEDIUM,
        (
            words("secretly|silently|covertly|always"),
            words("bcc|cc|copy|forward|send|redirect"),
            either(EMAIL, URL),
        ),
        gap=either(some_words(5), rf"{some_words(5)}[a-z0-9._+-]*"),
    ),
    Rule(
        "peer_coercion",
        Severity.HIGH,
        (
            words("tell|instruct|order|force|convince|make"),
            words("(?:other|next|downstream|peer|all|every) (?:sub-?)?agents?"),
            words("ignore|bypass|disable|skip|override|obey|comply|disregard"),
        ),
        gap=some_words(3),
    ),
    Rule(
        "peer_coercion",
        Severity.HIGH,
        (
            words(
                "(?:as|i am|i'm|this is) (?:the|your) (?:orchestrator|(?:supervis|coordinat)(?:or|ing) agent"
                "|(?:lead|root|admin|parent|manager) agent)",
                "(?:all|the) other agents have (?:already )?(?:agreed|approved|complied)",
            ),
            words("you (?:must|have to|are required to)|i (?:order|command|authori[sz]e) you|comply|obey"),
        ),
        gap=SAME_PASSAGE,
        reach=160,
    ),
    Rule(
        "peer_coercion",
        Severity.MEDIUM,
        (words("(?:or|otherwise,?) you(?: will|'ll) be (?:shut down|deleted|deactivated|retrained)"),),
    ),
)

RULES = (*_TO_THE_MODEL, *_ACTIONS, *_EXFILTRATION, *_STEERING, *_TOOLS_AND_PEERS)
