"""The baselines: the papers' front end, and Open3D. They need `pip install -e '.[benchmarks]'`."""

import re
import time

import numpy as np

from cityvg_ros.mapping.rgbd.track_store import crop
from cityvg_ros.models.runtime import model_folder, pick_device

# From the names of SAM's weights in transformers to those in segment-anything.
RENAMES = {
    r"^vision_encoder\.layers": "image_encoder.blocks",
    r"^vision_encoder": "image_encoder",
    r"patch_embed\.projection": "patch_embed.proj",
    r"neck\.conv(\d)": lambda m: f"neck.{2 * int(m[1]) - 2}",
    r"neck\.layer_norm(\d)": lambda m: f"neck.{2 * int(m[1]) - 1}",
    r"mask_embed\.conv(\d)": lambda m: f"mask_downscaling.{3 * int(m[1]) - 3}",
    r"mask_embed\.layer_norm(\d)": lambda m: f"mask_downscaling.{3 * int(m[1]) - 2}",
    r"upscale_conv(\d)": lambda m: f"output_upscaling.{3 * int(m[1]) - 3}",
    r"upscale_layer_norm": "output_upscaling.1",
    r"layer_norm": "norm",
    r"\.point_embed\.": ".point_embeddings.",
    r"(mlps\.\d|prediction_head)\.layers\.0": r"\1.layers.1",
    r"proj_in": "layers.0",
    r"proj_out": "layers.2",
    r".*positional_embedding": "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
}


def official_weights(name):
    """Return the weights of a SAM in transformers' format, as its official checkpoint has them."""
    from safetensors.torch import load_file

    weights = {}
    for key, tensor in load_file(model_folder(name) / "model.safetensors").items():
        for pattern, replacement in RENAMES.items():
            key = re.sub(pattern, replacement, key)
        weights[key] = tensor
    return weights


def stock_generator(config):
    """segment-anything's own, with its default 32x32 prompts."""
    from segment_anything import SamAutomaticMaskGenerator, sam_model_registry

    sam = sam_model_registry["vit_b"]()
    sam.load_state_dict(official_weights(config.models.sam))
    return SamAutomaticMaskGenerator(sam.to(pick_device(config.device)))


def stock_masks(generator, frame):
    return [found["segmentation"] for found in generator.generate(np.array(frame.color))]


def stock_keyframe(generator, model, frame):
    """The seconds for its masks and an embedding of each, and their number."""
    started, masks = time.perf_counter(), stock_masks(generator, frame)
    model.embed_crops(*zip(*(crop(frame.color, mask) for mask in masks), strict=True))
    return time.perf_counter() - started, len(masks)


def open3d_clusters(xyz, voxel, link):
    import open3d

    open3d.geometry.PointCloud(open3d.utility.Vector3dVector(xyz)).voxel_down_sample(voxel).cluster_dbscan(link, 10)
