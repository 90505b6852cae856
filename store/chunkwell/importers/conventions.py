"""The ways of reading files that all the rows of a column must share.

A dataset's import record lists those that its rows follow. The values are stored, so never change.
"""

DVS128, VOC, HIDDEN_POINTS, WHITE, RATE = "dvs128", "voc", "hidden points", "white", "rate"
CHANNELS = "channels"
CHANGED = {
    CHANNELS: "gave each of nnU-Net's channels a row",
    DVS128: "read a DVS128's AEDAT 2 files transposed",
    VOC: "counted Pascal VOC's boxes from 1",
    HIDDEN_POINTS: "kept YOLO's hidden keypoints at negative places",
    WHITE: "left pictures of 9 to 15 bits unscaled",
    RATE: "left sounds at their files' own rates",
}
"""What release 0.2 did instead. A row that follows one of these cannot join that release's rows."""
SIXTEEN_BITS = "16 bits"
"""Pictures of 8 bits are widened, to match the deeper ones beside them."""
STATED_SENSOR = "stated sensor"
"""The sensor's size is one that the files state, so it cannot grow."""
CAMERAS = "cameras"
"""The column `camera` tells apart the rows that come from one file of events."""
AREAS = "painted areas"
"""A COCO row's `metadata` says how many pixels its masks had, where their `area` does not."""
