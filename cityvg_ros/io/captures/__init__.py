"""Posed images in files: nerfstudio, COLMAP, TUM RGB-D and ScanNet."""
