"""Automatic contours: the segmentation network, how it draws an organ, and how its contours are judged."""
