# The settings that the two papers state. Add `method: cityvg` or `method: spatial_reasoner`, or pass one with --set.
# These models are downloaded on first use, and need a GPU. docs/models.md says which of them have been run.
/**:
  ros__parameters:
    top_k: 0  # 8 outdoors, 4 indoors
    models:
      # SpatialReasoner cites OpenAI's CLIP and SAM, and gives no sizes. These are ViT-B/16, and SAM's own default.
      image_text: timm/vit_base_patch16_clip_224.openai  # needs the `clip` extra
      sam: facebook/sam-vit-huge
      sentences: BAAI/bge-large-en-v1.5
      parser_base: TinyLlama/TinyLlama-1.1B-Chat-v1.0
    mapping:
      segmenter: sam
    vlm:
      # CityVG captions with this model, and reasons with Doubao-Seed-1.6 at an endpoint, which `url` would name.
      model: Qwen/Qwen3-VL-2B-Instruct
      trajectories: 3
      chain_of_thought: true
    adapt:
      clustering: graph
      gate: 7
      loss: triplet
      epochs: 50
      batch_size: 64
      learning_rate: 2.0e-5
      seconds: 86400.0
      vlm_seconds: 86400.0
