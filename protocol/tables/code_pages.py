"""Which legacy code page a file is in.

General detectors need paragraphs, and a table may have one foreign name in it. So each language here has a rough
chance for each character, and the one under which the bytes are likeliest wins.
"""

import math
import unicodedata
from collections.abc import Callable
from functools import cache, partial

from keepline.protocol.errors import ToolError

_RARE = 1e-7
_ASCII = 1 / 25
_CLEAR_LEAD = 5  # how many times likelier than the next reading the best must be
_WORST_MEAN_CHANCE = 1 / 700  # for each byte beyond ASCII; below it, the text is in none of these languages
_SYMBOLS = "€£¥°§©®™±²³µ¼½¾×÷·«»‘’“”„–—…•¿¡ºª№´\xa0"
_COMMON_HANGUL = (
    "가각간갈감갑강같개객거건걸검것게격견결겸경계고곡곤곳공과곽관광괴교구국군권귀규균그극근글금급기긴길김까나난날남"
    "납낮내너네녀년녕노녹논농높누눈뉴는능니님다단달담답당대더덕데도독동되된두드든들등디따때또라락란람랑래략량러럼레"
    "려력련렬령례로록론롯뢰료룡루류륙률르른를름릉리린림립링마막만많말망맞매머먹메면명모목몰못무문물미민및바박반받발"
    "밥방배백버번범법베변별병보복본봉부북분불브블비빈빌빠사산살삼상새색생서석선설섭성세센션소속손송수숙순술쉬스슬습"
    "승시식신실심십쓰씨아악안않알암압앙애액야약양어억언엄업없었에엔여역연열염엽영예오옥온올와완왕외요욱용우운울움웅"
    "워원월웨위유육윤율으은을음응의이익인일임입있자작잔장재쟁저적전절점접정제져조족존종좋좌죄주죽준중즈즉증지직진질"
    "집짜차착찬참창채책처천철첨청체초촌총최추축춘출충취측층치친칠침카커컴코콘크클키타탁탄탈탐태택터테토통퇴투트특티"
    "팀파판패퍼페편평폐포폭폰표품풍프플피필하학한할함합항해했행향허헌험혁현혈협형혜호혼홍화확환활황회획효후훈휘휴흥희히"
)
_COMMON_HANZI = (
    "安按八把白百班办包保报北备被本比必边编便变标表别并不部才材财采参产长常厂场超车陈称成城程持出处川传次从存达打大代"
    "单但当到道得的德等地第点电店调定订东动都度对多额而二发法反方房放飞非费分份风服福府付复该改感刚高告格个各给根更工"
    "公功供共购姑古股关观管光广规贵国果过还海汉杭好号合和何河很红后湖户花华化话黄回会活火或货机积基级极即几己计记技际"
    "济加家价间件建江将交教接节结解界今金津进京经九就局据军开看可科客空口库快款来老了类李里理力立丽利联连量两料林刘流"
    "六龙路率论马码买卖么没每美门们米面民名明某目那内男南难能你年宁农女品平苹七期其起企气千前钱强且青清情请庆区取去全"
    "然人认任日如入三色山商上少设社深身生省师十时实使始市式事是收手首售书术数水说司思四苏算所他她台太特提体天条通同统"
    "头图外完万王为伟位文问我无五武物务西息系下先现线相香想向项象销小校些心新信行型形性姓需学样要也业一已以意因应英用"
    "由有于与元员原月运再在张赵这真正证政之支知直值址制质中种重州周主注专资子自总组最作做"
)


def _within(character: str, encoding: str, first: int, last: int) -> bool:
    return first <= int.from_bytes(character.encode(encoding, "ignore")) <= last


def _by_code(encoding: str, classes: tuple[tuple[int, int, float], ...], character: str) -> float:
    """The national standards put everyday characters in ranges of their own."""
    return next((chance for first, last, chance in classes if _within(character, encoding, first, last)), _RARE)


def _korean(character: str) -> float:
    if character in _COMMON_HANGUL:
        return 1 / 500
    if "가" <= character <= "힣":
        return 1 / 9000 if len(character.encode("euc-kr")) == 2 else 1 / 2_000_000
    return _by_code("euc-kr", ((0xA1A1, 0xA9FE, 1 / 30_000), (0xCAA1, 0xFDFE, 1 / 500_000)), character)


def _chinese(character: str) -> float:
    return 1 / 700 if character in _COMMON_HANZI else _by_code("gb2312", _CHINESE, character)


def _alphabet(letters: str, character: str) -> float:
    if character.lower() in letters:
        return 1 / 25 if character.islower() else 1 / 80
    if character in _SYMBOLS:
        return 1 / 200
    return 1 / 1000 if character.isalpha() else 1 / 20_000


_CHINESE = ((0xB0A1, 0xD7F9, 1 / 10_000), (0xA1A1, 0xA3FE, 1 / 5000), (0xA4A1, 0xF7FE, 1 / 100_000))
_TRADITIONAL = ((0xA440, 0xC67E, 1 / 5500), (0xA140, 0xA3BF, 1 / 10_000), (0xC940, 0xF9D5, 1 / 500_000))
_JAPANESE = (
    (0x829F, 0x8396, 1 / 400),  # kana
    (0x8140, 0x829A, 1 / 3000),  # punctuation and wide letters
    (0x889F, 0x9872, 1 / 5000),  # everyday kanji
    (0x00A6, 0x00DF, 1 / 200),  # half-width kana
    (0x839F, 0xEAA4, 1 / 200_000),
)
# A code page, how likely its language is before looking, and the chance of each character beyond ASCII.
_LANGUAGES: tuple[tuple[str, float, Callable[[str], float]], ...] = (
    ("cp1252", 1, partial(_alphabet, "àáâãäåæçèéêëìíîïñòóôõöøùúûüßœ")),
    ("cp949", 1, _korean),
    ("cp932", 1, partial(_by_code, "cp932", _JAPANESE)),
    ("gb18030", 1, _chinese),
    ("cp950", 0.05, partial(_by_code, "big5", _TRADITIONAL)),
    ("cp1251", 0.1, partial(_alphabet, "абвгдеёжзийклмнопрстуфхцчшщъыьэюяіїє")),
    ("cp1250", 0.05, partial(_alphabet, "áäčďéěíľňóôřšťúůýž")),
    ("cp1250", 0.05, partial(_alphabet, "ąćęłńóśźż")),
    ("cp1253", 0.02, partial(_alphabet, "αάβγδεέζηήθιίκλμνξοόπρσςτυύφχψωώ")),
    ("cp1254", 0.05, partial(_alphabet, "âçğıöşü")),
    ("mac-roman", 0.01, partial(_alphabet, "àáâãäåçèéêëíîïñóôöøúüß")),
)


def likeliest_code_page(words: list[bytes]) -> str:
    """`words` are samples from the file, each with some byte beyond ASCII."""
    sample = b" ".join(words)
    readings: dict[str, tuple[float, str]] = {}
    for encoding, prior, chance in _LANGUAGES:
        try:
            text = sample.decode(encoding)
        except UnicodeDecodeError:
            continue
        score = math.log(prior) + _log_chance(text, cache(chance))
        readings[text] = max(readings.get(text, (-math.inf, "")), (score, encoding))
    ranked = sorted(((score, encoding, text) for text, (score, encoding) in readings.items()), reverse=True)
    best, encoding, _ = ranked[0]
    beyond_ascii = sum(byte > 127 for byte in sample)
    floor = beyond_ascii * math.log(_WORST_MEAN_CHANCE) + (len(sample) - beyond_ascii) * math.log(_ASCII)
    if beyond_ascii > 20 and best < floor:
        raise ToolError("bad_file", f"the file is not UTF-8 and its encoding is unclear; give encoding{_guess(sample)}")
    rivals = [f'{name} ("{text[:20]}")' for score, name, text in ranked if best - score < math.log(_CLEAR_LEAD)]
    if len(rivals) > 1:
        raise ToolError("bad_file", f"the text could be {' or '.join(rivals)}; give encoding to say which")
    return encoding


def _log_chance(text: str, chance: Callable[[str], float]) -> float:
    total = 0.0
    for before, character, after in zip(" " + text, text, text[1:] + " ", strict=False):
        if character.isascii():
            total += math.log(_ASCII)
        else:
            total += math.log(chance(character) * _fit(before, character, after))
    return total


def _fit(before: str, character: str, after: str) -> float:
    """How well a character sits between its neighbours. A wrong code page mixes scripts and cases within a word."""
    latin_neighbours = sum(other.isascii() and other.isalpha() for other in (before, after))
    if not character.isalpha():
        in_word = before.isalpha() and after.isalpha() and character not in "’´–—·\xa0"
        return 0.02 if in_word and unicodedata.east_asian_width(character) not in "WF" else 1
    fit = 0.02 if character.isupper() and before.islower() else 1
    if not unicodedata.name(character, "").startswith("LATIN"):
        return fit * 0.05**latin_neighbours
    return fit * (1 if before.isascii() else 0.3 if latin_neighbours else 0.02)


def _guess(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(sample).best()
    return f", perhaps {match.encoding}" if match else ""
