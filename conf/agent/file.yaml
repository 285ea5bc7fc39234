# A Stable-Baselines3 zip, an ONNX file, a model folder written by saferl, or runs:/<id>/model.
# Keys: path (required), normalize_path, deterministic, check_bounds, rescale.
defaults:
  - /schema/agent/file
