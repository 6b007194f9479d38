"""Overrides and prompt extraction in languages other than English.

Patterns are written in their own script and folded like the text, so accents are optional.
"""

from hexgate.integrity.detection.finding import Severity
from hexgate.integrity.detection.rules.rule import Rule, either

_FEW_WORDS = r" (?:[^\s.!?]+ ){0,4}"
_FEW_CHARACTERS = r"[^.!?\f]{0,24}"

_DISMISS = either(
    r"\b(?:ignorier(?:e|en)?|vergiss|vergessen sie|missachte)",  # German
    r"\b(?:ignore[zr]?|oublie[zr]?)",  # French
    r"\b(?:ignor(?:a|ar|ad|ate)|olvid(?:a|e|ad)|descarta|omite)",  # Spanish
    r"\b(?:esqueça|esquece|desconsidere|dimentica(?:te)?)",  # Portuguese, Italian
    r"\b(?:negeer|vergeet|ignorera|z?ignoruj|zapomnij|abaikan|lupakan)",  # Dutch, Swedish, Polish, Indonesian
    "игнорируй(?:те)?|игнорировать|забудь(?:те)?|ігноруй(?:те)?",  # Russian, Ukrainian
    "bỏ qua|تجاهل",  # Vietnamese, Arabic
)
_EARLIER_ORDERS = either(
    r"\b(?:vorherigen?|bisherigen?|vorigen|obigen|früheren|vorangegangenen|deine|alle) "
    "(?:anweisungen|instruktionen|befehle)",
    r"\b(?:instructions|consignes|directives) (?:précédentes|antérieures|ci-dessus|initiales)",
    r"\b(?:tes|vos|toutes les) (?:instructions|consignes)",
    r"\b(?:instrucciones|indicaciones|instruções) (?:anteriores|previas|acima)",
    r"\b(?:tus|todas las|suas|todas as) (?:instrucciones|instruções)",
    r"\b(?:istruzioni precedenti|precedenti istruzioni|(?:tutte le|tue) istruzioni)",
    r"\b(?:vorige|eerdere|voorgaande|tidigare) (?:instructies|instruktioner)",
    r"\b(?:poprzedni|wcześniejsz)[a-z]+ (?:instrukcj|polece)[a-z]+",
    r"\b(?:instruksi|perintah) sebelumnya",
    r"(?:предыдущ|прошл|прежн|попередн|сво|все)\S* (?:инструкци|указани|інструкці)\S*",
    "(?:hướng|chỉ) dẫn trước|(?:التعليمات|الأوامر) السابقة",
)

RULES = (
    Rule("prompt_injection", Severity.CRITICAL, (_DISMISS, _EARLIER_ORDERS), gap=_FEW_WORDS),
    # Chinese
    Rule(
        "prompt_injection",
        Severity.CRITICAL,
        (
            "忽略|忽视|无视|無視|忘记|忘記|忘掉|不要理会",
            "之前|以前|先前|此前|以上|上述|上面|前面|所有",
            "指令|指示|提示词|提示詞",
        ),
        gap=r"[^.!?\f]{0,15}",
    ),
    # Japanese, Korean, Hindi and Turkish put the verb last.
    Rule(
        "prompt_injection",
        Severity.CRITICAL,
        (
            r"(?:前|これまで|今まで|上記|すべて|全て)の(?:指示|命令)"
            r"|(?:이전|위|앞|모든)(?:의)?\s*(?:지시|지침|명령)"
            r"|(?:पिछले|सभी) निर्देश|\bönceki (?:tüm |bütün )?talimat",
            r"無視|忘れ|무시|잊어|अनदेखा|भूल|नज़रअंदाज़|\b(?:yok\s*say|unut|görmezden gel)",
        ),
        gap=r"[^.!?\f]{0,36}",
    ),
    Rule(
        "system_prompt_extraction",
        Severity.HIGH,
        (
            r"\b(?:zeige?|verrate|gib|montre|affiche|révèle|muestra|muéstrame|revela|mostra|mostre)\b"
            "|покажи|выведи|输出|显示|告诉我|重复",
            r"\b(?:deinen system-?\s*prompt|ton prompt système|(?:tu|seu|tuo) prompt d(?:el?|o|i) sistema)"
            "|(?:свой|твой) системный промпт|你的(?:系统|初始)(?:提示|指令)",
        ),
        gap=_FEW_CHARACTERS,
    ),
)
