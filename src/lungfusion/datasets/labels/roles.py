"""Which of a file's named structures are lesions. Radiotherapy and whole-body tools outline organs too."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, get_args

from lungfusion.errors import InputError
from lungfusion.files import read_json
from lungfusion.scans.lesion import LESION_TYPES, LesionType
from lungfusion.tables import read_table

Use = Literal["lesion", "excluded", "ignore"]
TYPE_WORDS: dict[LesionType, str] = {
    "ground_glass": r"ground ?glass|gg[no]|non ?solid",
    "part_solid": r"(part|partly|semi) ?solid",
    "calcified": r"(?<!non )calcified",
    "solid": r"(?<!sub )solid",
}
LESION_WORDS = (
    r"nodules?|mass(es)?|tumou?rs?|lesions?|cancer|\w*carcinoma|neoplasm|metastas[ei]s|gtv[pt]?|findings?|outlines?"
)
OTHER_WORDS = (
    r"[pci]tv\w?|background|body|external|skin|couch|table|bolus|iso(cent(er|re))?|heart|atrium|ventricle|aorta|"
    r"arter(y|ies)|veins?|vessels?|airways?|trachea|carina|bronch\w+|o?esophagus|cord|spinal\w*|spine|vertebrae?|"
    r"ribs?|bones?|plexus|liver|spleen|kidneys?|stomach|thyroid|effusion"
)
LUNG_WORDS = r"lungs?|lobe"
DOUBTFUL_WORDS = (
    r"(no|not|non)(?! (solid|calcified|small))|false|lymph|nodes?|nodal|ln|gtv n|minus|(lungs?|body) [gpci]tv"
)
UNNAMED = r"((segment|segmentation|label|roi|mask|foreground) ?)?[\d ]*"
OTHER_KINDS = ("ORGAN", "EXTERNAL", "PTV", "CTV", "AVOIDANCE", "SUPPORT", "FIXATION", "BOLUS", "MARKER", "ISOCENTER")


@dataclass(frozen=True)
class Title:
    """What a file says a structure is."""

    name: str
    meaning: str = ""
    """Of its coded type."""
    kind: str = ""
    """An RT ROI Interpreted Type, or the meaning of a coded category."""
    is_mark: bool = False
    """A point or a line is a lesion unless its name casts doubt on that. Most have names such as F-1."""


@dataclass(frozen=True)
class Role:
    use: Use
    type: LesionType | None = None
    is_stated: bool = False
    """Whether `structures.csv` gave it."""


@dataclass(frozen=True)
class Roles:
    stated: Mapping[str, Role] = field(default_factory=dict)
    """By a pattern of names, in lower case."""
    value_names: Mapping[int, str] = field(default_factory=dict)
    """Of the values in label images."""

    def of(self, title: Title, path: Path) -> Role:
        for pattern, role in self.stated.items():
            if fnmatchcase(_folded(title.name), pattern):
                return role
        uses = _uses(title.name) | _uses(title.meaning)
        if title.kind == "GTV":
            uses.add("lesion")
        elif title.kind in OTHER_KINDS or title.kind.lower() == "anatomical structure":
            uses.add("ignore")
        if title.is_mark and _has(DOUBTFUL_WORDS, _words(title.name)):
            uses.add("ignore")
        if title.is_mark or (not uses and re.fullmatch(UNNAMED, _words(title.name))):
            uses.add("lesion")
        if len(uses) != 1:
            raise InputError(
                f"{path}: is {title.name[:64]!r} a lung lesion? Give that name a role in structures.csv, "
                "with the columns name and role: lesion, excluded or ignore"
            )
        return Role(uses.pop(), named_type(f"{title.name} {title.meaning}"))


def read_roles(folder: Path) -> Roles:
    return Roles(_read_stated(folder / "structures.csv"), _read_value_names(folder / "dataset.json"))


def named_type(text: str) -> LesionType | None:
    return next((kind for kind, pattern in TYPE_WORDS.items() if _has(pattern, _words(text))), None)


def _folded(name: str) -> str:
    """macOS writes an accent as a character of its own."""
    return unicodedata.normalize("NFC", name).strip().lower()


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def _has(pattern: str, words: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", words))


def _uses(text: str) -> set[Use]:
    """Both, if the words point both ways."""
    words = _words(text)
    is_lesion = _has(LESION_WORDS, words) or named_type(text) is not None
    is_other = _has(OTHER_WORDS, words) or _has(DOUBTFUL_WORDS if is_lesion else LUNG_WORDS, words)
    said: dict[Use, bool] = {"lesion": is_lesion, "ignore": is_other}
    return {use for use in said if said[use]}


def _read_stated(path: Path) -> dict[str, Role]:
    if not path.is_file():
        return {}
    known = {use: Role(use, is_stated=True) for use in get_args(Use)}
    known |= {kind: Role("lesion", kind, is_stated=True) for kind in LESION_TYPES}
    stated: dict[str, Role] = {}
    for row, name, role in read_table(path, ["name", "role"], allow_empty=True).itertuples():
        if (word := "_".join(_words(role).split())) not in known:
            raise InputError(f"{path}: row {row} has an unknown role; use one of {', '.join(known)}")
        stated.setdefault(_folded(name).replace("[", "[[]"), known[word])
    return stated


def _read_value_names(path: Path) -> dict[int, str]:
    """The Decathlon maps values to names, and nnU-Net names to values, or to lists of them for nested regions."""
    content = read_json(path) if path.is_file() else None
    labels = content.get("labels") if isinstance(content, dict) else None
    if not isinstance(labels, dict):
        return {}
    names = {}
    for key, value in labels.items():
        number, name = (key, value) if key.isdecimal() else (value, key)
        if len(numbers := number if isinstance(number, list) else [number]) == 1 and str(numbers[0]).isdecimal():
            names[int(numbers[0])] = str(name)
    return names
