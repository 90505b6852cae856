"""Stores a DINOv2 embedding of each photo, and lists the photos that are nearly alike.

pip install "chunkwell[torch]" transformers
chunkwell import my_photos data/photos --mode RGB
python embed_photos.py data/photos [MODEL]
"""

import sys

import torch
from transformers import AutoModel

import chunkwell as cw
from chunkwell.transforms import Normalize

if len(sys.argv) < 2:
    sys.exit(__doc__)
ds = cw.open(sys.argv[1])
model = AutoModel.from_pretrained(sys.argv[2] if sys.argv[2:] else "facebook/dinov2-small").eval()
normalize = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), channels_first=True)


@torch.inference_mode()
def embed(batch):
    return model(torch.from_numpy(normalize(batch["image"]))).pooler_output


kind, crop = cw.Tensor("float32", (model.config.hidden_size,)), cw.crops.Center(224, resize=256)
ds.add_column("emb", kind, embed, "image", batch_size=32, crop=crop, replace=True)
for group in ds.duplicates("emb", threshold=0.95):
    print("alike:", *group, *(ds["path"][group] if "path" in ds else ()))
