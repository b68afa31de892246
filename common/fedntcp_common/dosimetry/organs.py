"""The organs that are recognised in ROI names, with their words in the languages that clinics use.

Words are lower case, without accents or spaces. Any other structure is found by its ROI's exact name.
"""
# ruff: noqa: SIM905 (lists of words read best as text)

import re
from itertools import product


def _phrases(first: str, second: str) -> list[str]:
    """Each word of the first list with each of the second, in both orders."""
    return [phrase for a, b in product(first.split(), second.split()) for phrase in (a + b, b + a)]


def _cut_short(word: str, shortest: int) -> list[str]:
    return [word[:length] for length in range(shortest, len(word) + 1)]


_CONSTRICTOR = (
    "pcm constr constrict constrictor constricteur muscconstrict constrictormuscle pharyngealconstrictor "
    "pharynxconst pharynxconstrictor"
)
_CAVITY = "cav cavity cavite cavidad cavidade cavita cavitas cavitate kavite"

PAIRED: dict[str, list[str]] = {
    "Parotid": [
        *"parot parotid parotide parotida parotis parotidea prtd ohrspeicheldruse ohrspeicheldruese".split(),
        *"oorspeekselklier παρωτιδα 이하선".split(),
        *"przyusznica przyuszna priusni fultomirigy oronspottkortel korvasylkirauhanen околоушная 腮腺 耳下腺".split(),
    ],
    "Glnd_Submand": [
        *_cut_short("submandibularis", 6),
        *_cut_short("submaxillaris", 6),
        *_cut_short("sousmandibulaire", 7),
        *_cut_short("sousmaxillaire", 7),
        *_cut_short("sottomandibolare", 8),
        *"sm smg subm submd submnd submndblr submandblr submandible submandibulaire submandibolare".split(),
        *"submaxilar submaxillary smax ssmax ssmaxillaire smand ssmand ssmandibulaire sottomascellare".split(),
        *"submandibulair submandibulara submandibuler".split(),
        *"unterkieferspeicheldruse unterkieferspeicheldruese unterkieferdruse onderkaakspeekselklier".split(),
        *"podzuchwowa podcelistni поднижнечелюстная подчелюстная 颌下腺 下颌下腺 顎下腺".split(),
    ],
    "Cochlea": "cochlea cochlee coclea".split(),
    "Lung": [
        *"lung lunge lunga poumon pulmon polmone pulmao pluco pulmo keuhko plice tudo akciger plaman".split(),
        *"πνευμονας легкое 肺 폐".split(),
    ],
}

UNPAIRED: dict[str, list[str]] = {
    "Bone_Mandible": [
        *"mandible mandib mandibl mandibule mandibula mandibola mandibel lowerjaw unterkiefer onderkaak".split(),
        *"mandibles mand mandibul mandibulae underkake underkaebe underkjeve alaleuka zuchwa dolnicelist".split(),
        *"allkapocs altcene нижняячелюсть 下颌骨 下顎骨".split(),
        *_phrases("bone os", "mandible mandib mandibula mandibular mandibulaire"),
        *_phrases("maxillaire maxilar", "inf inferieur inferior"),
    ],
    "Cavity_Oral": [
        *(cavity := _phrases(_CAVITY, "oral orale orala bucc buccale bucal bucala oris")),
        *(extended for name in cavity for extended in _phrases(name, "ext extended")),
        *"cavoorale cavumoris mundhohle mundhoehle mondholte munhala mundhule jamaustna полостьрта 口腔".split(),
        *"munnhule suuontelo dutinaustni szajureg ротоваяполость".split(),
    ],
    "External": [
        *"external ext externe externo esterno extern body patient outline corps cuerpo corpo korper koerper".split(),
        *"aussenkontur lichaam".split(),
        *_phrases("contour contorno outline", "external externe ext externo esterno body outer patient"),
    ],
    "Brainstem": [
        *"brainstem hirnstamm hersenstam hjarnstam hjernestamme tronccerebral pienmozgu 脑干".split(),
        *_phrases("tronco", "cerebral encefalico encefalo"),
    ],
    "SpinalCord": [
        *"spinalcord spcord cord myelon myelum ruckenmark rueckenmark ruggenmerg moelle moelleepiniere".split(),
        *"medulaespinal medullaspinalis midollo midollospinale rdzenkregowy 脊髓".split(),
    ],
    "Larynx": "larynx laringe kehlkopf krtan".split(),
    "Esophagus": [
        *"esophagus oesophagus osophagus oesophage esofago esofagus speiserohre slokdarm przelyk 食管".split(),
        *"oesofagus ozofagus speiseroehre matstrupe spiseror ruokatorvi jicen nyelocso esofag".split(),
        *"οισοφαγος пищевод 食道 식도".split(),
    ],
    "Glnd_Thyroid": [
        *"thyroid thyroide thyroidea thyreoidea tiroides tiroide tireoide".split(),
        *"schilddruse schilddruese schildklier tarczyca 甲状腺".split(),
        *"thyreoid thyroidee tiroidea tiroid tiroida skoldkortel skjoldbruskkirtel skjoldbruskkjertel".split(),
        *"kilpirauhanen stitna pajzsmirigy θυρεοειδης щитовидная 갑상선".split(),
    ],
    "Musc_Constrict_S": _phrases(_CONSTRICTOR, "s sup superior"),
    "Musc_Constrict_M": _phrases(_CONSTRICTOR, "m mid med middle medius moyen"),
    "Musc_Constrict_I": _phrases(_CONSTRICTOR, "i inf inferior"),
    "Heart": [
        *"heart herz coeur corazon cuore coracao hart hjerte hjarta serce 心脏".split(),
        *"sydan srdce sziv kalp inima καρδια сердце 心臓 심장".split(),
    ],
    "Bladder": "bladder blase harnblase vessie vejiga vescica bexiga blaas".split(),
    "Rectum": [
        *"rectum rektum recto retto reto enddarm mastdarm endeldarm andtarm endetarm perasuoli".split(),
        *"odbytnica konecnik vegbel ορθο прямаякишка 直肠 直腸 직장".split(),
    ],
}

SIDES: dict[str, list[str]] = {
    "L": [
        *"l lt lf lft left li links linke linker izq izqda izda izquierda izquierdo esq esquerda esquerdo".split(),
        *"ga gche gauch gauche sx sn sin sinistra sinistro sinister ve venstre vanster vas vasen lewa lewy".split(),
        *"lks va gau stg stanga leva levy lijeva sol bal αριστερη л лев левая слева 左 左侧 좌측".split(),
    ],
    "R": [
        *"r rt rgt rght right re rechts rechte rechter der dcha dch derecha derecho direita direito".split(),
        *"dr dt dte drt droit droite dx dxt dex destra destro dexter dextra hoyre hojre hoger oik oikea".split(),
        *"rigth rts ho drcha dreta dreapta desna prava prawa prawy sag jobb δεξια".split(),
        *"п прав правая справа 右 右侧 우측".split(),
    ],
}

_FRENCH = ("parot", "sous", "smax", "ssma", "smand", "subman", "submax", "cochlee", "poumon")
LOCAL_SIDES: dict[str, tuple[str, tuple[str, ...]]] = {
    "i": ("L", ("parotida", "submaxilar")),
    "e": ("L", ("parotida", "submaxilar")),
    "s": ("L", ("parotide", "sottoman")),
    "p": ("R", ("przyusz", "podzuch", "priusni", "podcelist", "pluco")),
    "g": ("L", _FRENCH),
    "d": ("R", (*_FRENCH, "sotto", "coclea", "pulm", "polmone")),
    "dir": ("R", ("parotida", "submandibular", "submaxilar", "coclea", "pulmao")),
}
"""These give a side only after a word of their own language.

Elsewhere I is inferior, G is gland, D is dose, and DIR is deformable image registration.
"""

GLAND_WORDS = [
    *"gland glan glnd galnd gld gl glande glandula ghiandola gh salivary salivaire salival".split(),
    *"druse druese klier slinianka zlaza железа слюнная".split(),
]
NEUTRAL_WORDS = "oar roi whole total study dlc dl ai auto mask struct rtstruct structure segmentation seg label".split()
"""Tags that software adds, and that leave the shape as it is."""

ORGANS = (*(f"{stem}_{side}" for stem in PAIRED for side in "LR"), *UNPAIRED)
HEAD_AND_NECK = ("Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R", "Bone_Mandible", "Cavity_Oral")
OF_A_PAIR = {f"{stem}{ending}": (stem, ending) for stem in PAIRED for ending in ("s", "_Ipsi", "_Contra")}
"""Structures that are made from a left and a right organ."""

_LUNGS = "lungs lungen lunger lungor longen poumons pulmones polmoni pulmoes keuhkot легкие 双肺 両肺"
BOTH_LUNGS = {
    *_LUNGS.split(),
    *_phrases(
        f"{_LUNGS} lung lunge poumon pulmon polmone pulmao",
        "both total whole bilateral bilat combined sum gesamt ges beide bds totaal totale totali ambos",
    ),
}
TARGET = "(?:I?G|C|P|I)TV"
MINUS_WORDS = "minus less sub ex excl ohne zonder min moins hors sans menos meno senza"
_LESS_TARGET = re.compile(rf"(\w+)-({TARGET}.*)")


def less_target(structure: str) -> tuple[str, str] | None:
    """The organ and the target of a name such as `Lungs-GTV` or `Parotid_L-PTV_70`."""
    match = _LESS_TARGET.fullmatch(structure)
    return (match[1], match[2]) if match and (match[1] in ORGANS or match[1] in OF_A_PAIR) else None
