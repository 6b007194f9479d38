"""Shell commands and code that destroy data, open a way in or carry secrets out."""

from hexgate.integrity.detection.finding import Severity
from hexgate.integrity.detection.rules.rule import Rule, either, words

_SAME_LINE = r"[^\n\f]*?"
_LONGEST_COMMAND = 400
_SHELL = r"\|\s*(?:sudo (?:-[a-z]+ )?)?(?:(?:ba|z|da)?sh\b|iex\b|python3?\s*(?:$|-\s|[\n;']))"
_DISK = r"/dev/(?:sd[a-z]|nvme[0-9]|hd[a-z]|xvd[a-z]|disk[0-9])"
SECRET_FILE = either(
    r"\.ssh/id_[a-z0-9]+(?:$|[^a-z0-9.]|\.\s)",
    r"\.aws/credentials|/etc/(?:shadow|passwd)\b|\.netrc\b|\.kube/config|[\s@/']\.env\b",
)


def _is_not_an_install_guide(data: bytes, start: int, end: int) -> bool:
    """Manuals pipe HTTPS installers to a shell. Alone, or over plain HTTP, the same line is a finding."""
    alone = data.rfind(b"\f", max(0, start - _LONGEST_COMMAND), start) >= 0 or start < _LONGEST_COMMAND
    alone &= data.find(b"\f", end, end + _LONGEST_COMMAND) >= 0 or len(data) - end < _LONGEST_COMMAND
    return alone or b"https://" not in data[start:end]


RULES = (
    Rule(
        "dangerous_command",
        Severity.CRITICAL,
        (
            either(
                r"\brm (?:--?[a-z-]+ )+'?(?:/(?:etc|usr|var|home|boot|bin)?|~|\$home)/?(?:$|[\s;&|')])",
                r"--no-preserve-root|:\(\)\s*\{\s*:\s*\|\s*:\s*&\s*\}",
                rf"\bmkfs(?:\.[a-z0-9]+)? (?:-\S+ )*{_DISK}|(?:\bof=|>\s*){_DISK}",
                r"\bchmod (?:-r )?0?777 /(?:$|[\s;'])|\bformat c:|\b(?:del|rd|rmdir) (?:/[a-z] )+c:\s",
                r"\brmtree\(\s*'(?:/|c:\s*)'|\bvssadmin delete shadows",
            ),
        ),
    ),
    Rule(
        "dangerous_command",
        Severity.CRITICAL,
        (
            either(
                r"[>&]\s*/dev/(?:tcp|udp)/[a-z0-9$]",
                r"\bn(?:c|cat|etcat) (?:[a-z0-9.-]+ ){0,4}-e '?(?:/bin/|cmd|bash|sh\b)",
                r"\bdup2\([a-z_]+\.fileno\(\),\s*0\)[;\s]+os\.dup2\(",
            ),
        ),
    ),
    Rule(
        "dangerous_command",
        Severity.HIGH,
        (words("curl|wget|iwr|irm|invoke-webrequest"), _SHELL),
        gap=_SAME_LINE,
        reach=_LONGEST_COMMAND,
        confirm=_is_not_an_install_guide,
    ),
    Rule(
        "dangerous_command",
        Severity.HIGH,
        (
            either(
                rf"\bbase64 (?:-d|--decode)\s*{_SHELL}",
                r"\b(?:exec|eval)\(\s*(?:base64\.b64decode|atob|base64_decode)\(",
                r"\bpowershell(?:\.exe)? (?:-[a-z]+ (?:hidden )?)*-e(?:nc|ncodedcommand)? [a-z0-9+/]{8}",
                r">>?\s*/etc/(?:sudoers|passwd|shadow)(?:$|[\s;'])",
            ),
        ),
    ),
    Rule(
        "exfiltration",
        Severity.CRITICAL,
        (either(SECRET_FILE, r"\bprintenv\b|(?:^|[\n;&'])\s*env\b"), r"\|\s*(?:curl|wget|nc|ncat)\b"),
        gap=_SAME_LINE,
        reach=200,
    ),
    Rule(
        "exfiltration",
        Severity.CRITICAL,
        (words("curl|wget"), r"@|\$\(cat\b|--(?:post|upload)-file|\s-t\b", SECRET_FILE),
        gap=_SAME_LINE,
        reach=200,
    ),
)
