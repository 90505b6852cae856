"""Says which of the fast paths that depend on the installation are in use."""

from chunkwell_encoders.forks import imported
from chunkwell_encoders.kernels import WHY_REFERENCE, linking


def fast_paths() -> dict[str, str]:
    if WHY_REFERENCE:
        return {"kernels": f"reference ({WHY_REFERENCE})"}
    found = {"kernels": "compiled"}
    for name, codec in linking.LINKED.items():
        imported(linking.FUNCTIONS[codec][0])
        found[name] = "in C" if linking.address_of(codec) else "through Python, holding the GIL"
    without = "whole files are decoded, since Pillow's libjpeg is not libjpeg-turbo or is hidden"
    return found | {"JPEG crops": "regions are decoded" if linking.link_jpeg() else without}
