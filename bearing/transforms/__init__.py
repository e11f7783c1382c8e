"""Transforms from signal windows to images, shared by training, evaluation and diagnosis."""

from bearing.transforms.base import ImageMaker, standardize_windows
from bearing.transforms.registry import get_transform_state, image_maker, restore_transform

__all__ = ["ImageMaker", "get_transform_state", "image_maker", "restore_transform", "standardize_windows"]
