"""The layout of nnU-Net and the Medical Segmentation Decathlon: imagesTr, labelsTr and imagesTs."""

import re

from chunkwell.importers.files import File
from chunkwell.importers.formats.class_maps import Masks
from chunkwell.importers.report import note

_FOLDER = re.compile(r"(^|/)(images|labels)(Tr|Va|Ts)(?=/[^/]+$)")
_CHANNEL = re.compile(r"(.+)_(00[0-2]\d)")


def split_of_case(path: str) -> str | None:
    found = _FOLDER.search(path)
    return found and {"Tr": "train", "Va": "val", "Ts": "test"}[found[3]]


def own_labels(files: list[File]) -> dict[str, File]:
    """Returns the files in folders such as labelsTr, each by the path of its volume."""
    kinds = {file: found[2] for file in files if (found := _FOLDER.search(file.path))}
    labels = [f for f in kinds if kinds[f] == "labels"] if "images" in kinds.values() else []
    return {_FOLDER.sub(r"\1images\3", file.path): file for file in labels}


def cases_of(volumes: list[File], masks: Masks | None) -> list[list[File]]:
    """Groups the volumes into cases, whose channels are numbered as in brain_0000 and brain_0001.

    Such numbers may just count scans. They are channels only if no mask is named with one, or with
    no masks, if the folder is nnU-Net's and they start from 0 in each case.
    """
    cases: dict[str, dict[int, File]] = {}
    separate = [[file] for file in volumes]
    for file in volumes:
        if not (found := _CHANNEL.fullmatch(file.stem)):
            return separate
        cases.setdefault(found[1], {})[int(found[2])] = file
    further = (file for case in cases.values() for number, file in case.items() if number)
    if masks:
        are_channels = not any(map(masks.of, further))
    else:
        are_channels = all(split_of_case(f.path) or split_of_case(f.key) for f in volumes)
        are_channels &= all(0 in case for case in cases.values())
    if not are_channels or sum(map(len, cases.values())) < len(volumes):
        return separate
    if len(cases) < len(volumes):
        note("files that end in _0000, _0001 and so on are the channels of one volume", "")
    return [[case[number] for number in sorted(case)] for case in cases.values()]
