"""The classes that public calls return, and that are imported on first use.

Annotations name them through this module, so that `typing.get_type_hints` can resolve them.
"""

from typing import TYPE_CHECKING

from chunkwell.util.lazy import load_on_use

if TYPE_CHECKING:
    from chunkwell.analysis.description import Description as Description
    from chunkwell.browser.server import Browser as Browser
    from chunkwell.curation.diff import Diff as Diff
    from chunkwell.maintenance.gc import Collected as Collected
    from chunkwell.versions.history import Version as Version
    from chunkwell.write.edits import Merged as Merged
    from chunkwell.write.job import WriteJob as WriteJob
    from chunkwell.write.writer import Writer as Writer

RETURNED = {
    "Browser": "chunkwell.browser.server:Browser",
    "Collected": "chunkwell.maintenance.gc:Collected",
    "Description": "chunkwell.analysis.description:Description",
    "Diff": "chunkwell.curation.diff:Diff",
    "Merged": "chunkwell.write.edits:Merged",
    "Version": "chunkwell.versions.history:Version",
    "WriteJob": "chunkwell.write.job:WriteJob",
    "Writer": "chunkwell.write.writer:Writer",
}
load_on_use(globals(), RETURNED)
