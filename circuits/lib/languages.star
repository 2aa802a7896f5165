"""The English names by which a speech model's settings may call a language, beside its code."""

_NAMES = """
af afrikaans; am amharic; ar arabic; as assamese; az azerbaijani; ba bashkir; be belarusian; bg bulgarian; bn bengali;
bo tibetan; br breton; bs bosnian; ca catalan, valencian; cs czech; cy welsh; da danish; de german; el greek;
en english; es spanish, castilian; et estonian; eu basque; fa persian; fi finnish; fo faroese; fr french; gl galician;
gu gujarati; ha hausa; haw hawaiian; he hebrew; hi hindi; hr croatian; ht haitian, haitian creole; hu hungarian;
hy armenian; id indonesian; is icelandic; it italian; ja japanese; jw javanese; ka georgian; kk kazakh; km khmer;
kn kannada; ko korean; la latin; lb luxembourgish, letzeburgesch; ln lingala; lo lao; lt lithuanian; lv latvian;
mg malagasy; mi maori; mk macedonian; ml malayalam; mn mongolian; mr marathi; ms malay; mt maltese; my burmese, myanmar;
ne nepali; nl dutch, flemish; nn nynorsk; no norwegian; oc occitan; pa punjabi, panjabi; pl polish; ps pashto, pushto;
pt portuguese; ro romanian, moldavian, moldovan; ru russian; sa sanskrit; sd sindhi; si sinhala, sinhalese; sk slovak;
sl slovenian; sn shona; so somali; sq albanian; sr serbian; su sundanese; sv swedish; sw swahili; ta tamil; te telugu;
tg tajik; th thai; tk turkmen; tl tagalog; tr turkish; tt tatar; uk ukrainian; ur urdu; uz uzbek; vi vietnamese;
yi yiddish; yo yoruba; yue cantonese; zh chinese, mandarin
"""


def language_code(name):
    """de for "German", "de" or "<|de|>"."""
    name = name.lower().strip("<|>")
    for language in _NAMES.split(";"):
        code, _, names = language.strip().partition(" ")
        if name in names.split(", "):
            return code
    return name
