"""Metrics of images, depth maps, flow fields, poses and the features of a network."""
