"""Which patients a model has seen, and in which role.

A lineage lists hashes. Voxels and DICOM UIDs cannot be guessed, so theirs are plain. A patient's ID or a file's name
can be, so those go through scrypt with a salt, as passwords do, and with the team's secret if it has one.
"""

import hashlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from lungfusion.datasets.store import Store
from lungfusion.errors import InputError
from lungfusion.files import hash_values

ROLE_KEYS = {"training": "seen", "calibration": "calibration"}  # where a lineage lists them
ROLES = tuple(ROLE_KEYS)
MAX_NAMED = 10
SECRET = "LUNGFUSION_PATIENT_KEY"
IDENTIFIERS = ["patient_id", "seriesuid", "hash"]
UNGUESSABLE = re.compile(r"[0-9a-f]{32}|(?=.{40})[12](\.\d+){3,}")


def record_patients(store: Store, *, earlier: Sequence[str] = (), salt: str | None = None) -> list[str]:
    """What a lineage keeps of these patients, with those of an `earlier` record.

    Each salt costs a check one slow hash for each patient, so a model takes its parent's.
    """
    schemes = [each for each in _schemes(earlier) if each == _scheme(each.partition("+")[0])]
    scheme = schemes[0] if schemes else _scheme(hash_values("salt", salt or store.digest)[:8])
    names = set(store.volumes[IDENTIFIERS].to_numpy(str).ravel().tolist())
    return sorted(
        {_plain(name) if UNGUESSABLE.fullmatch(name) else _salted(name, scheme) for name in names} | {*earlier}
    )


def seen_patients(store: Store, lineage: Mapping[str, Any], roles: Sequence[str] = ROLES) -> set[str]:
    """The store's patients who had one of these roles in the lineage, under any name."""
    record = {each for role in roles for each in lineage.get(ROLE_KEYS[role], [])}
    schemes = _schemes(record)
    if any("+" in each and each != _scheme(each.partition("+")[0]) for each in schemes):
        raise InputError(f"{SECRET}: is not the secret that this model's patients were recorded with; set it to that")

    def is_recorded(name: str) -> bool:
        if _plain(name) in record:  # as every name is in a lineage of format 1
            return True
        return not UNGUESSABLE.fullmatch(name) and any(_salted(name, each) in record for each in schemes)

    return set(store.volumes.patient_id[store.volumes[IDENTIFIERS].astype(str).map(is_recorded).any(axis=1)])


def name_some(patients: Collection[str]) -> str:
    """For the console only."""
    rest = len(patients) - MAX_NAMED
    return ", ".join(sorted(patients)[:MAX_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def _plain(name: str) -> str:
    return hash_values(name)[:16]


def _salted(name: str, scheme: str) -> str:
    secret = os.environ[SECRET] if "+" in scheme else ""
    return f"{scheme}:{_scrypt(name, scheme + secret)}"


def _scheme(salt: str) -> str:
    """The salt; and with a secret, a mark by which a wrong one is noticed."""
    secret = os.environ.get(SECRET)
    return f"{salt}+{_scrypt(secret, salt)[:8]}" if secret else salt


def _schemes(record: Collection[str]) -> list[str]:
    return sorted({each.partition(":")[0] for each in record if ":" in each})


@cache
def _scrypt(text: str, salt: str) -> str:
    return hashlib.scrypt(text.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=8).hex()
